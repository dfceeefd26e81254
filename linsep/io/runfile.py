"""Reading a run file, with mistakes reported in the file's own terms."""

import glob
import re
import reprlib
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from os.path import relpath
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from ..errors import InputError
from .schema import BandSection, Settings
from .sections import Section, nearest

LARGEST = 1 << 20  # bytes
_MOST_MISTAKES = 8


@dataclass(frozen=True)
class RunFile:
    """A validated run file. `inputs` and `located`, which is by name, grow as the files that it names are found."""

    path: Path
    text: str
    settings: Settings
    inputs: list[Path] = field(default_factory=list)
    located: dict[str, Path] = field(default_factory=dict)

    def locate(self, name: str) -> Path:
        """The file that the run file calls `name`."""
        path = _inside(self.data_folder, name)
        if not path.is_file():
            neighbours = sorted(file.name for file in path.parent.iterdir()) if path.parent.is_dir() else []
            advice = nearest(path.name, neighbours) or "Paths are relative to the run file."
            raise InputError(f"there is no file {str(path)!r}. {advice}")
        self.inputs.append(path)
        self.located[name] = path
        return path

    def locate_all(self, pattern: str) -> list[Path]:
        """The files that match a pattern such as "sims/*.fits", with sim9 before sim10."""
        whole = _inside(Path(glob.escape(str(self.data_folder.absolute()))), pattern)
        files = list(Path(whole.anchor).glob(str(whole.relative_to(whole.anchor))))
        if not files:
            raise InputError(f"no file matches {pattern!r}. Paths are relative to the run file.")
        self.inputs.extend(files)
        return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))

    def file_options(self, entry: str | Section) -> dict[str, Any]:
        """The options for a reader, from a file's name or its table, with `file` located."""
        options = {"file": entry} if isinstance(entry, str) else entry.given()
        return options | {"file": self.locate(options["file"])} if "file" in options else options

    def band(self, name: str) -> BandSection:
        """A band's keys, with those that it takes from [every_band]."""
        return self.settings.bands[name].over(self.settings.every_band)

    def moved_to(self, folder: Path) -> dict[str, Any]:
        """The settings for a run file in `folder` that reads the files which this one has located."""

        def moved(entry: Any) -> Any:
            if isinstance(entry, dict):
                return {key: moved(value) for key, value in entry.items()}
            if isinstance(entry, list):
                return [moved(value) for value in entry]
            return path_from(folder, self.located[entry]) if isinstance(entry, str) and entry in self.located else entry

        for band in self.settings.bands.values():
            if band.simulations is not None:
                self.located[band.simulations] = _inside(self.data_folder, band.simulations)
        settings = self.settings.model_dump(exclude={"data_folder"}, exclude_unset=True, exclude_none=True)
        output = settings.get("output", {})
        output.pop("folder", None)
        if "grid" in output and output["grid"] not in self.settings.bands:
            output["grid"] = path_from(folder, _inside(self.data_folder, output["grid"]))
        return settings | {key: moved(settings[key]) for key in settings.keys() & {"every_band", "bands", "components"}}

    @property
    def data_folder(self) -> Path:
        return _inside(self.path.parent, self.settings.data_folder)

    @property
    def output(self) -> Path:
        return _inside(self.path.parent, self.settings.output.folder or f"{self.path.stem}-results")


def _inside(folder: Path, name: str) -> Path:
    if "\0" in name:
        raise InputError(f"{name!r} is not a path.")
    return folder / (Path(name).expanduser() if name.startswith("~/") else name)


def path_from(folder: Path, file: Path) -> str:
    """How a run file in `folder` names `file`: relatively, unless the two share nothing but the root."""
    folder = folder.resolve()
    file = file.parent.resolve() / file.name
    if folder.parts[:2] != file.parts[:2]:
        return file.as_posix()
    return Path(relpath(file, folder)).as_posix()


def read_run_file(path: str | PathLike[str]) -> RunFile:
    """Parse and validate a run file. None of the files that it names is opened."""
    path = Path(path)
    try:
        if path.stat().st_size > LARGEST or path.suffix.lower() in (".fits", ".gz"):
            raise InputError(f"{path} is not a run file, which is TOML text. `linsep init MAPS` writes one.")
        text = path.read_text(encoding="utf-8-sig")
        settings = Settings.model_validate(tomllib.loads(text))
    except OSError as error:
        raise InputError(f"cannot read the run file {path}: {error.strerror}. `linsep init` writes one.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, which TOML must be. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.{_syntax_advice(error, text)}") from None
    except RecursionError:
        raise InputError(f"{path} nests its lists or tables hundreds deep, which no run file needs.") from None
    except ValidationError as error:
        mistakes = list(dict.fromkeys(map(_describe, error.errors())))[:_MOST_MISTAKES]
        raise InputError(f"{path}:" + "".join(f"\n  {mistake}" for mistake in mistakes)) from None
    except ValueError as error:  # a whole number of thousands of digits
        raise InputError(f"{path} is not valid TOML: {str(error).partition(';')[0]}.") from None
    return RunFile(path, text, settings, [path])


def toml_key(name: str) -> str:
    """A name as TOML spells it, quoted if need be."""
    return tomli_w.dumps({name: 0}).rpartition(" = ")[0]


def _syntax_advice(error: tomllib.TOMLDecodeError, text: str) -> str:
    place = re.search(r"at line (\d+)", str(error))
    if place is None:
        return ""
    line = text.split("\n")[int(place[1]) - 1].strip()
    advice = ""
    if "\N{NO-BREAK SPACE}" in line:
        advice = "\nIt holds a no-break space, as text copied from a web page does. Type its spaces again."
    elif "\\" in line:
        advice = "\nWrite paths with / or between 'single quotes': inside \"double quotes\" a backslash is special."
    elif "Invalid value" in str(error):
        advice = '\nText needs straight "quotes", numbers look like 0.5 or 1e-3, and true and false are lower case.'
    return f"\n  {line[:200]}{advice}"


def _describe(error: Mapping[str, Any]) -> str:
    """One of pydantic's errors, as the place in the file and what is wrong there."""
    keys = [key for key in error["loc"] if isinstance(key, str) and not re.fullmatch(r"<[a-z ]+>|\[key]", key)]
    place = ".".join(map(toml_key, keys))
    value = error["input"]
    context = error.get("ctx", {})
    if error["type"] == "value_error":
        cause = str(context["error"])
    elif error["type"] == "missing":
        cause = "is missing"
    elif error["type"] == "too_short" and not value:
        cause = "needs at least one entry"
    elif error["type"] in ("model_type", "dict_type"):
        cause = f"must be a table, as in {{ key = value }} or under a [heading], not {reprlib.repr(value)}"
    else:
        cause = f"{re.sub('(Input|String) should', 'must', error['msg'])}, not {reprlib.repr(value)}"
        if error["type"] == "literal_error" and isinstance(value, str):
            cause += ". " + nearest(value, re.findall(r"'(.+?)'", context["expected"]))
    return f"{place}: {cause}".strip() if place else cause
