"""Write docs/api.md from the docstrings: python docs/make_api.py"""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import linsep
import linsep.simulate
from linsep.io.bands import read_band

PAGE = Path(__file__).with_name("api.md")
HEAD = """# API reference

`python docs/make_api.py` makes this page from the docstrings, which `help()` shows too. Names are in `linsep`
unless their heading says otherwise. The [glossary](glossary.md) explains the terms.
"""


def signature(member: Any) -> str:
    """The arguments with their defaults, and without annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(member).parameters.items()
        if name != "self" and not name.startswith("_")
    ]
    return re.sub(r"<[^>]*>", "…", str(inspect.Signature(parameters)))


def markdown(docstring: str) -> str:
    """A docstring's sections, such as "Args:", as lists."""
    lines = []
    in_section = False
    for line in docstring.splitlines():
        if re.fullmatch(r"[A-Z]\w+:", line):
            in_section = True
            lines += [f"**{line[:-1]}**", ""]
        elif in_section and (entry := re.match(r"    ([\w*]+(?:, \w+)*): (.*)", line)):
            lines.append(f"- `{entry[1]}`: {entry[2]}")
        elif in_section and line.startswith("    "):
            lines.append("  " * line.startswith(8 * " ") + line.strip())
        else:
            in_section = in_section and not line
            lines.append(line)
    return "\n".join(lines)


def members(kind: type) -> Iterator[str]:
    """The public methods and properties that linsep defines and documents, in the order of the source."""
    owners = [base for base in reversed(kind.__mro__) if base.__module__.startswith("linsep")]
    for name in dict.fromkeys(name for owner in owners for name in vars(owner) if not name.startswith("_")):
        member = inspect.getattr_static(kind, name)
        is_property = isinstance(member, property | cached_property)
        if (is_property or inspect.isroutine(member)) and (docstring := inspect.getdoc(getattr(kind, name))):
            call = "" if is_property else f"`{name}{signature(getattr(kind, name))}`\n\n"
            yield f"### {kind.__name__}.{name}\n\n{call}{markdown(docstring)}\n"


def entry(name: str, member: Any) -> Iterator[str]:
    is_plain = inspect.isclass(member) and (issubclass(member, Exception) or getattr(member, "_is_protocol", False))
    call = "" if is_plain else f"`{member.__name__}{signature(member)}`\n\n"
    yield f"## {name}\n\n{call}{markdown(inspect.getdoc(member) or '')}\n"
    if inspect.isclass(member):
        yield from members(member)


def page() -> str:
    public = {name: getattr(linsep, name) for name in linsep.__all__}
    for prefix, module in (("sed", linsep.sed), ("simulate", linsep.simulate)):
        public |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    public["io.bands.read_band"] = read_band
    documented = {name: member for name, member in public.items() if callable(member)}
    return "\n".join([HEAD, *(text for name, member in documented.items() for text in entry(name, member))])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
