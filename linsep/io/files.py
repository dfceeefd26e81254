"""Opening input files so that whatever is wrong with one becomes an InputError that names it."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from ..errors import InputError

FilePath = str | PathLike[str]


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Start the message of any InputError raised inside with `subject`, unless it already does."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(f"{subject}: "):
            raise
        raise InputError(f"{subject}: {error}") from None


def local_file(path: FilePath) -> Path:
    """An existing file. Checking first also keeps astropy from treating a name as a URL."""
    found = Path(path).expanduser()
    if not found.is_file():
        raise InputError(f"{path}: {'this is a folder, not a file' if found.is_dir() else 'there is no such file'}.")
    return found


@contextmanager
def open_fits(path: FilePath) -> Iterator[Any]:
    """The file's HDUs, loaded lazily and mapped into memory where possible."""
    from astropy.io import fits
    from astropy.utils.exceptions import AstropyWarning

    with naming(path), warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)  # archive headers bend the standard in harmless ways
        try:
            with fits.open(local_file(path), mode="denywrite") as hdus:
                yield hdus
        except InputError:
            raise
        except PermissionError:
            raise InputError("there is no permission to read it.") from None
        except (OSError, EOFError, TypeError, ValueError, zlib.error, fits.VerifyError) as error:
            cause = str(error).split(". ")[0].split(", ")[0]
            raise InputError(f"it is not a FITS file, or is damaged or truncated ({cause}).") from error


def find_hdu(hdus: Any, hdu: int | str) -> Any:
    """An extension by number or by name."""
    try:
        return hdus[hdu]
    except (KeyError, IndexError):
        raise InputError(f"there is no extension {hdu!r}. The file has {list_hdus(hdus)}.") from None


def list_hdus(hdus: Any) -> str:
    return ", ".join(f"{number} ({hdu.name})" if hdu.name else str(number) for number, hdu in enumerate(hdus))


def has_extension(path: FilePath, name: str) -> bool:
    with open_fits(path) as hdus:
        return name in hdus


def is_fits(path: FilePath) -> bool:
    return read_bytes(path, 9) == b"SIMPLE  ="


def read_bytes(path: FilePath, count: int) -> bytes:
    """At most `count` bytes from the start of a file, which may be compressed."""
    from astropy.utils.data import get_readable_fileobj

    try:
        with get_readable_fileobj(local_file(path), encoding="binary") as stream:
            return bytes(stream.read(count))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: it cannot be read ({error}).") from error
