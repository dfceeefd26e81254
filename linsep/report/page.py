"""The HTML page: the CMB and the findings first, then sections of tables and figures, with every image embedded."""

from dataclasses import dataclass, field
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from . import pictures
from .findings import Finding
from .pictures import Picture
from .tables import Table

_SIGNATURE = b'<meta name="generator" content="linsep">'


@dataclass
class Section:
    """A heading with its explanation, and what stands under it."""

    title: str
    introduction: str = ""
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    listing: str = ""

    def show(self, caption: str, figure: Figure) -> None:
        self.pictures.append(pictures.of_figure(caption, figure))


def render(
    title: str, subtitle: str, findings: list[Finding], sections: list[Section], opening: Section | None = None
) -> bytes:
    """The page, in UTF-8, with `opening` above the findings. Every piece of text is escaped."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("linsep", "report"), autoescape=True, trim_blocks=True)
    filled = [section for section in sections if section.tables or section.pictures or section.listing]
    page = environment.get_template("page.jinja")
    text = page.render(title=title, subtitle=subtitle, opening=opening, findings=findings, sections=filled)
    return text.encode(errors="replace")


def is_report(file: Path) -> bool:
    """Whether `file` is a page that `render` made."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return _SIGNATURE in stream.read(1024)
