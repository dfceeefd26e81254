import pytest

import linsep as ls
from linsep.simulate.planck import CASES


@pytest.mark.benchmark(group="solves")
@pytest.mark.parametrize(("case", "polarized"), [*((case, False) for case in CASES), ("planck", True)])
def test_a_solve_with_its_set_up(timed, skies, case, polarized):
    sky = skies(case, polarized=polarized)
    assert timed(sky, lambda: ls.Problem(sky.bands, sky.components).solve(), rounds=2).error <= 0.1


@pytest.mark.benchmark(group="solves")
def test_the_set_up_alone(timed, skies):
    sky = skies()
    assert timed(sky, lambda: ls.Problem(sky.bands, sky.components).solver).expected_lowest > 0


@pytest.mark.benchmark(group="estimators")
def test_a_posterior_draw(timed, skies):
    sky = skies()
    draws = ls.Problem(sky.bands, sky.components).sample()
    assert timed(sky, lambda: draws[0], rounds=2).error <= 0.1


@pytest.mark.benchmark(group="estimators")
def test_ln_z(timed, skies):
    sky = skies("single")
    assert timed(sky, ls.Problem(sky.bands, sky.components).log_evidence, rounds=1).error > 0


@pytest.mark.benchmark(group="estimators")
def test_theta_by_evidence(timed, skies):
    sky = skies()
    assert timed(sky, ls.Problem(sky.bands, sky.components).maximize_evidence, rounds=1).solution.converged
