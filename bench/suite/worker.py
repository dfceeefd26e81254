"""Time one feature's Python door with whichever linsep is on the path: python worker.py FEATURE SIZE RUN WARM_UP.

It prints the seconds, and any count of iterations. The job runs on the small input WARM_UP first, so that loading and
compiling kernels do not count; the command line's times include the loading.
"""

import logging
import sys
import tempfile
import time
from pathlib import Path

from features import FEATURES


def read(run_file):
    from linsep.io import assemble
    from linsep.io.runfile import read_run_file

    run = read_run_file(run_file)
    bands = [reader() for reader in assemble.band_readers(run).values()]
    return bands, assemble.build_components(run, bands)


def write(solution):
    from linsep.io import fits_output

    with tempfile.TemporaryDirectory() as folder:
        for number, name in enumerate(solution.alm):
            fits_output.write_map(Path(folder, f"map{number}.fits"), solution.map(name), unit="uK", cards={})
            fits_output.write_alm(Path(folder, f"alm{number}.fits"), solution.alm[name], unit="uK", cards={})


def timed(name, size, run_file):
    """The seconds and the result of one run."""
    import linsep

    if name == "reading":
        began = time.perf_counter()
        result = read(run_file)
    elif name == "writing":
        solution = linsep.Problem(*read(run_file)).solve()
        began = time.perf_counter()
        result = write(solution)
    else:
        bands, components = read(run_file)
        began = time.perf_counter()
        result = FEATURES[name].python(linsep.Problem(bands, components), size)
    return time.perf_counter() - began, result


def main(name, size, run_file, warm_up):
    logging.disable(logging.WARNING)
    if name == "start-up":
        began = time.perf_counter()
        import linsep  # noqa: F401

        print(time.perf_counter() - began)
        return
    timed(name, FEATURES[name].sizes[0], warm_up)
    seconds, result = timed(name, int(size), run_file)
    print(seconds, getattr(result, "iterations", ""))


if __name__ == "__main__":
    main(*sys.argv[1:])
