"""The commands and their options. Each imports its work when it runs, so that --help is quick."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .. import __version__
from .session import Session, session

app = typer.Typer(
    help="Separate CMB and foreground maps, converged under a mask and with a known error. Start with `linsep demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

RunFile = Annotated[Path, typer.Argument(metavar="RUN.toml", help="The run file; `linsep init` writes one.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="The folder for the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
Restart = Annotated[bool, typer.Option("--restart", help="Discard the checkpoint of an unfinished run.")]
Tol = Annotated[float | None, typer.Option(help="The solver's tolerance, in posterior σ.  [default: 0.1]")]
Maxiter = Annotated[int | None, typer.Option(help="The most iterations of a solve, or steps of an evidence fit.")]
Threads = Annotated[int | None, typer.Option(help="Threads per process.  [default: every core]")]
Seed = Annotated[int | None, typer.Option(help="The seed of all random numbers.  [default: 0]")]
Groups = Annotated[int | None, typer.Option(help="Under MPI, share independent solves among so many groups of ranks.")]
Mpi = Annotated[bool | None, typer.Option("--mpi/--no-mpi", help="Use MPI or work alone, whatever the launcher.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show the library's whole log.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"linsep {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    polarized: Annotated[bool, typer.Option("--polarized", help="Give the bands up to 353 GHz Q and U.")] = False,
    nside: Annotated[int, typer.Option(min=8, max=512, help="The resolution of the sky.")] = 64,
    seed: Annotated[int, typer.Option(min=0, help="Which sky is drawn.")] = 0,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for everything.")] = Path("linsep-demo"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Set an edited run.toml aside.")] = False,
    threads: Threads = None,
) -> None:
    """Simulate a masked nine-band sky and separate it."""
    from .demo import run_demo

    with session() as current:
        if current.leader:
            run_demo(current.terminal, output, nside, seed, polarized=polarized, overwrite=overwrite, threads=threads)


@app.command()
def init(
    maps: Annotated[list[Path] | None, typer.Argument(metavar="MAPS...", help="One FITS file for each band.")] = None,
    mask: Annotated[Path | None, typer.Option(help="A FITS mask for every band.")] = None,
    polarized: Annotated[bool, typer.Option("--polarized", help="Use Q and U where the files have them.")] = False,
    output: Annotated[Path, typer.Option("--output", "-o", help="The run file to write.")] = Path("run.toml"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an unedited file from init.")] = False,
) -> None:
    """Write a commented run file for some maps."""
    from .init import write_run_file

    with session() as current:
        if current.leader:
            write_run_file(current.terminal, maps or [], output, mask, polarized=polarized, overwrite=overwrite)


@app.command()
def check(run_file: RunFile, threads: Threads = None, mpi: Mpi = None, verbose: Verbose = False) -> None:
    """Show what a run file means, without solving."""
    from .solve import check as run

    with session(verbose, mpi) as current:
        run(_job(current, run_file, threads=threads))


@app.command()
def solve(
    run_file: RunFile,
    output: Output = None,
    overwrite: Overwrite = False,
    restart: Restart = False,
    tol: Tol = None,
    maxiter: Maxiter = None,
    threads: Threads = None,
    seed: Seed = None,
    mpi: Mpi = None,
    verbose: Verbose = False,
) -> None:
    """Separate the components, and write maps and a report."""
    from .solve import solve as run

    with session(verbose, mpi) as current:
        options = {"tol": tol, "maxiter": maxiter, "threads": threads, "seed": seed}
        run(_job(current, run_file, output, overwrite, restart, **options))


@app.command()
def sample(
    run_file: RunFile,
    count: Annotated[int | None, typer.Option("--count", "-n", help="How many draws.  [default: 20]")] = None,
    output: Output = None,
    overwrite: Overwrite = False,
    restart: Restart = False,
    tol: Tol = None,
    maxiter: Maxiter = None,
    threads: Threads = None,
    seed: Seed = None,
    groups: Groups = None,
    mpi: Mpi = None,
    verbose: Verbose = False,
) -> None:
    """Write posterior draws and error maps."""
    from .sample import sample as run

    with session(verbose, mpi) as current:
        options = {"tol": tol, "maxiter": maxiter, "threads": threads, "seed": seed, "groups": groups}
        run(_job(current, run_file, output, overwrite, restart, **options), count)


@app.command()
def batch(
    run_file: RunFile,
    component: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Write only this one for each simulation; repeatable.")
    ] = None,
    output: Output = None,
    overwrite: Overwrite = False,
    restart: Restart = False,
    tol: Tol = None,
    maxiter: Maxiter = None,
    threads: Threads = None,
    seed: Seed = None,
    groups: Groups = None,
    mpi: Mpi = None,
    verbose: Verbose = False,
) -> None:
    """Separate the data and their simulations, with one set-up."""
    from .batch import batch as run

    with session(verbose, mpi) as current:
        options = {"tol": tol, "maxiter": maxiter, "threads": threads, "seed": seed, "groups": groups}
        run(_job(current, run_file, output, overwrite, restart, **options), component)


@app.command()
def evidence(
    run_file: RunFile,
    fit: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=HOW]", help="Fit this component's theta, slope or bands; repeatable."),
    ] = None,
    noise: Annotated[bool, typer.Option("--noise", help="Also fit each band's noise level.")] = False,
    log_evidence: Annotated[bool, typer.Option("--log-evidence", help="Also estimate ln Z.")] = False,
    output: Output = None,
    overwrite: Overwrite = False,
    tol: Tol = None,
    maxiter: Maxiter = None,
    threads: Threads = None,
    seed: Seed = None,
    groups: Groups = None,
    mpi: Mpi = None,
    verbose: Verbose = False,
) -> None:
    """Fit the priors to the data, and separate with them."""
    from .evidence import run_evidence

    with session(verbose, mpi) as current:
        options = {"tol": tol, "maxiter": maxiter, "threads": threads, "seed": seed, "groups": groups}
        job = _job(current, run_file, output, overwrite, False, **options)
        run_evidence(job, fit, noise or None, log_evidence or None)


@app.command()
def spectra(
    run_file: RunFile,
    edges: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=L1,L2,...", help="A component and the edges of its bins of l; repeatable."),
    ] = None,
    probes: Annotated[int | None, typer.Option(help="About the most solves to spend on the covariance.")] = None,
    fit_r: Annotated[bool, typer.Option("--fit-r", help="Also fit the tensor-to-scalar ratio to BB.")] = False,
    output: Output = None,
    overwrite: Overwrite = False,
    restart: Restart = False,
    tol: Tol = None,
    maxiter: Maxiter = None,
    threads: Threads = None,
    seed: Seed = None,
    groups: Groups = None,
    mpi: Mpi = None,
    verbose: Verbose = False,
) -> None:
    """Estimate band powers, with their covariance and windows."""
    from .spectra import spectra as run

    with session(verbose, mpi) as current:
        options = {"tol": tol, "maxiter": maxiter, "threads": threads, "seed": seed, "groups": groups}
        run(_job(current, run_file, output, overwrite, restart, **options), edges, probes, fit_r or None)


@app.command()
def indices(
    run_file: RunFile,
    fit: Annotated[list[str] | None, typer.Option(help="A component whose index is fitted; repeatable.")] = None,
    method: Annotated[
        str | None, typer.Option(help="global, patches, pixel, pyramid, sparse or relaxation.  [default: sparse]")
    ] = None,
    output: Output = None,
    overwrite: Overwrite = False,
    tol: Tol = None,
    maxiter: Maxiter = None,
    threads: Threads = None,
    seed: Seed = None,
    mpi: Mpi = None,
    verbose: Verbose = False,
) -> None:
    """Fit maps of spectral indices, and separate with them."""
    from .indices import indices as run

    with session(verbose, mpi) as current:
        options = {"tol": tol, "maxiter": maxiter, "threads": threads, "seed": seed}
        run(_job(current, run_file, output, overwrite, False, **options), fit, method)


def _job(
    current: Session,
    run_file: Path,
    output: Path | None = None,
    overwrite: bool = False,
    restart: bool = False,
    **solve: Any,
) -> Any:
    from .job import Job, Request

    return Job(current, Request(run_file, output, overwrite, restart, solve))
