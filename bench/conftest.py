from functools import cache

import pytest

from linsep.simulate import planck_like

from .measure import seconds_per_pass, warm_up


def pytest_addoption(parser):
    parser.addoption("--nside", type=int, default=64, help="of the simulated skies")


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("passed", []):
        figures = ", ".join(f"{value:.3g} {name}" for name, value in report.user_properties)
        terminalreporter.write_line(f"{report.nodeid.partition('::')[2]}: {figures}")


@pytest.fixture(scope="session")
def skies(request):
    """Each simulated case, made once."""
    warm_up()
    return cache(lambda case="planck", **options: planck_like(request.config.getoption("nside"), case, **options))


@pytest.fixture
def timed(benchmark, record_property):
    """Time a function on a sky, and record the cost in that sky's passes too."""

    def run(sky, function, rounds=5):
        result = benchmark.pedantic(function, rounds=rounds, warmup_rounds=int(rounds > 1))
        figures = {"iterations": result.iterations} if hasattr(result, "iterations") else {}
        if benchmark.stats is not None:
            lmax = max(component.lmax for component in sky.components)
            figures["passes"] = benchmark.stats["min"] / seconds_per_pass(sky.bands, lmax)
        benchmark.extra_info.update(figures)
        for name, value in figures.items():
            record_property(name, value)
        return result

    return run
