"""The `linsep` command."""

import io
import sys


def main() -> None:
    from .app import app

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a log in a narrow encoding loses its σ, not the run
    app(prog_name="linsep")
