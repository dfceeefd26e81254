"""The HTML page: findings first, then sections of tables and figures, with every image embedded."""

import base64
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from .tables import Table
from .verdict import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SIGNATURE = b'<meta name="generator" content="linsep">'


@dataclass
class Section:
    """A heading with its explanation. Figures are kept as captions and encoded images."""

    title: str
    introduction: str = ""
    tables: list[Table] = field(default_factory=list)
    figures: list[tuple[str, str]] = field(default_factory=list)
    listing: str = ""

    def show(self, caption: str, figure: "Figure") -> None:
        image = io.BytesIO()
        figure.savefig(image, format="webp", dpi=150, pil_kwargs={"quality": 85, "method": 2})
        self.figures.append((caption, base64.b64encode(image.getvalue()).decode("ascii")))


def render(title: str, subtitle: str, findings: list[Finding], sections: list[Section]) -> bytes:
    """The page, in UTF-8. Every piece of text is escaped."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("linsep", "report"), autoescape=True, trim_blocks=True)
    filled = [section for section in sections if section.tables or section.figures or section.listing]
    page = environment.get_template("page.jinja")
    return page.render(title=title, subtitle=subtitle, findings=findings, sections=filled).encode(errors="replace")


def is_report(file: Path) -> bool:
    """Whether `file` is a page that `render` made."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return _SIGNATURE in stream.read(1024)
