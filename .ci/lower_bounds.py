"""Print each of pyproject.toml's dependencies, pinned to the oldest release that it admits."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in project["dependencies"]:
    if ">=" not in requirement:
        raise SystemExit(f"{requirement} has no lower bound")
    print(requirement.replace(">=", "=="))
