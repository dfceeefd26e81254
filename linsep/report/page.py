"""The HTML page: findings first, then sections of tables and figures, with every image embedded."""

import base64
import io
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import jinja2

from .tables import Table
from .verdict import Finding

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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


def render(title: str, subtitle: str, findings: list[Finding], sections: list[Section]) -> str:
    """The page. Every piece of text is escaped."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("linsep", "report"), autoescape=True, trim_blocks=True)
    filled = [section for section in sections if section.tables or section.figures or section.listing]
    page = environment.get_template("page.jinja")
    return page.render(title=title, subtitle=subtitle, findings=findings, sections=filled)
