"""The commands and their options. Each imports its work when it runs, so that --help is quick."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .. import __version__
from .session import session

if TYPE_CHECKING:
    from .job import Job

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
Restart = Annotated[bool, typer.Option("--restart", help="Discard the checkpoints of an unfinished run.")]
Tol = Annotated[float | None, typer.Option(help="The solver's tolerance, in posterior σ.  [default: 0.1]")]
Maxiter = Annotated[int | None, typer.Option(help="The most iterations of a solve, or steps of `linsep evidence`.")]
Threads = Annotated[int | None, typer.Option(help="Threads per process.  [default: every core]")]
Seed = Annotated[int | None, typer.Option(help="The seed of all random numbers.  [default: 0]")]
Groups = Annotated[int | None, typer.Option(help="Under MPI, share independent solves among so many groups of ranks.")]
Mpi = Annotated[bool | None, typer.Option("--mpi/--no-mpi", help="Use MPI or work alone, whatever the launcher.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show the library's whole log.")]


def _shared_options(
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
    """Its signature lists the options of every command that solves."""


def _solving_command(work: Callable[..., None]) -> None:
    """Add a command that takes a run file, then the options of `work` after its first, and then the shared ones."""
    _, *own = inspect.signature(work).parameters.values()
    shared = inspect.signature(_shared_options).parameters.values()

    def command(
        run_file: Path,
        output: Path | None,
        overwrite: bool,
        restart: bool,
        mpi: bool | None,
        verbose: bool,
        **rest: Any,
    ) -> None:
        from .job import Job, Request

        arguments = {option.name: rest.pop(option.name) for option in own}
        with session(verbose, mpi) as current:
            work(Job(current, Request(run_file, output, overwrite, restart, solve=rest)), **arguments)

    first = inspect.Parameter("run_file", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=RunFile)
    parameters = [first, *own, *shared]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(work.__name__, help=work.__doc__)(command)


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
    from .job import Job, Request
    from .solve import check as run

    with session(verbose, mpi) as current:
        run(Job(current, Request(run_file, solve={"threads": threads})))


@_solving_command
def solve(job: "Job") -> None:
    """Separate the components, and write maps and a report."""
    from .solve import solve as run

    run(job)


@_solving_command
def sample(
    job: "Job",
    count: Annotated[int | None, typer.Option("--count", "-n", help="How many draws.  [default: 20]")] = None,
) -> None:
    """Write posterior draws and error maps."""
    from .sample import sample as run

    run(job, count)


@_solving_command
def batch(
    job: "Job",
    component: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Write only this one for each simulation; repeatable.")
    ] = None,
) -> None:
    """Separate the data and their simulations, with one set-up."""
    from .batch import batch as run

    run(job, component)


@_solving_command
def evidence(
    job: "Job",
    fit: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=HOW]", help="Fit this component's theta, slope or bands; repeatable."),
    ] = None,
    noise: Annotated[bool, typer.Option("--noise", help="Also fit each band's noise level.")] = False,
    log_evidence: Annotated[bool, typer.Option("--log-evidence", help="Also estimate ln Z.")] = False,
) -> None:
    """Fit the priors to the data, and separate with them."""
    from .evidence import evidence as run

    run(job, fit, noise or None, log_evidence or None)


@_solving_command
def spectra(
    job: "Job",
    edges: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=L1,L2,...", help="A component and the edges of its bins of l; repeatable."),
    ] = None,
    probes: Annotated[int | None, typer.Option(help="About the most solves to spend on the covariance.")] = None,
    fit_r: Annotated[bool, typer.Option("--fit-r", help="Also fit the tensor-to-scalar ratio to BB.")] = False,
) -> None:
    """Estimate band powers, with their covariance and windows."""
    from .spectra import spectra as run

    run(job, edges, probes, fit_r or None)


@_solving_command
def indices(
    job: "Job",
    fit: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[.PARAMETER]", help="A component whose index, or other parameter, is fitted; repeatable."
        ),
    ] = None,
    method: Annotated[
        str | None, typer.Option(help="global, patches, pixel, pyramid, sparse or relaxation.  [default: sparse]")
    ] = None,
) -> None:
    """Fit maps of spectral indices, and separate with them."""
    from .indices import indices as run

    run(job, fit, method)
