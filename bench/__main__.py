"""Time every feature, through Python and through the command line.

    python -m bench                                    every feature, small
    python -m bench solve draws --size large           some of them, large
    python -m bench learning --size 128 --door cli     any size, through one door
    python -m bench --against ../older-checkout        with the other's times, and how many times faster this one is

Every measurement has a process of its own and reads the same files. A command's time is that of its whole process;
"reading" and "report" time only that stage of it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from linsep.io.maps import read_mask

from .measure import machine
from .suite.features import FEATURES
from .suite.inputs import write_sky

HERE = Path(__file__).resolve().parent
_OWN_DOORS = ("start-up", "reading", "writing")  # whose Python doors are the worker's


class Failed(Exception):
    """A checkout could not run a feature. The message is the last that it said."""


def through_python(checkout, name, size, run_file, warm_up):
    """The seconds, and the iterations or nothing."""
    lines = _run(checkout, [HERE / "suite" / "worker.py", name, size, run_file, warm_up], run_file.parent)
    seconds, *iterations = lines[-1][1].split()
    return float(seconds), "".join(iterations)


def through_command(checkout, name, size, run_file, warm_up):
    feature = FEATURES[name]
    lines = _run(checkout, ["-m", "linsep", *feature.command(size), run_file], run_file.parent)
    shutil.rmtree(run_file.parent / "run-results", ignore_errors=True)
    if feature.stage is None:
        return lines[-1][0], ""
    start = next(number for number, (_, line) in enumerate(lines) if line.startswith(feature.stage))
    return lines[start + 1][0] - lines[start][0], ""


def _run(checkout, arguments, folder):
    """Python's lines of output, each with its time from the start. The last has the time of the exit."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONUNBUFFERED": "1"}
    began = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:
        lines = [(time.perf_counter() - began, line.rstrip("\n")) for line in process.stdout]
    last = lines[-1][1] if lines else f"status {process.returncode}"
    if process.returncode:
        raise Failed(last)
    return [*lines[:-1], (time.perf_counter() - began, last)]


def _row(measure, checkouts, repeats, failures):
    """The cells of each checkout's best time. The checkouts take turns, so that they meet the same load."""
    laps = {checkout: [] for checkout in checkouts}
    for checkout in checkouts * repeats:
        try:
            laps[checkout].append(measure(checkout))
        except Failed as failure:
            failures[checkout] = str(failure)
    best = [min(found, default=None) for found in laps.values()]
    cells = ["–" if lap is None else f"{lap[0]:.2f}" + (f" ({lap[1]})" if lap[1] else "") for lap in best]
    if len(best) > 1:
        cells.append(f"{best[1][0] / best[0][0]:.1f}" if all(best) else "")
    return cells


def _options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=f"any of {', '.join(FEATURES)}")
    parser.add_argument("--size", nargs="+", default=["small"], help="small, large, or an nside or a patch's side")
    parser.add_argument("--door", choices=["python", "cli"], help="only this one")
    parser.add_argument("--against", type=Path, help="the folder of another checkout")
    parser.add_argument("--repeats", type=int, default=1, help="take the best of so many")
    parser.add_argument("--seed", type=int, default=7001)
    parser.add_argument("--mask", help="a HEALPix mask in place of the simulated one")
    options = parser.parse_args()
    for name in set(options.features) - set(FEATURES):
        parser.error(f"there is no feature {name!r}")
    for size in options.size:
        if not (size in ("small", "large") or size.isdecimal()):
            parser.error(f"--size is small, large or a number, not {size!r}")
    if options.against is not None and not (options.against / "linsep").is_dir():
        parser.error(f"{options.against} is no checkout of linsep")
    return options


def main():
    options = _options()
    checkouts = [HERE.parent, *([options.against.resolve()] if options.against else [])]
    mask = None if options.mask is None else read_mask(options.mask)
    headings = ["Feature", "Size", "Door", "Seconds (iterations)", *["Other", "Times faster"] * (len(checkouts) - 1)]
    print(machine(), "", f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", sep="\n")
    notes = []
    with tempfile.TemporaryDirectory() as scratch:

        def sky(kind, size):
            return write_sky(kind, size, options.seed, mask, Path(scratch, f"{kind} {size}"))

        for name in options.features or FEATURES:
            feature = FEATURES[name]
            doors = {"python": through_python} if feature.python or name in _OWN_DOORS else {}
            doors |= {"cli": through_command} if feature.command else {}
            named = dict(zip(("small", "large"), feature.sizes, strict=True))
            for size in dict.fromkeys(named.get(size) or int(size) for size in options.size):
                inputs = {"run_file": sky(feature.sky, size), "warm_up": sky(feature.sky, feature.sizes[0])}
                for door in doors.keys() & {options.door} if options.door else doors:
                    failures = {}
                    cells = _row(
                        partial(doors[door], name=name, size=size, **inputs), checkouts, options.repeats, failures
                    )
                    print(f"| {name} | {size} | {door} | {' | '.join(cells)} |", flush=True)
                    notes += [f"{name}, {door}, in {checkout.name}: {why}" for checkout, why in failures.items()]
    print(*["", *notes] if notes else [], sep="\n")


if __name__ == "__main__":
    main()
