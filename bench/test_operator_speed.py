import numpy as np
import pytest

import linsep as ls

OPERATORS = {
    "K": lambda problem: problem.system.matrix,
    "A": lambda problem: problem.system.response,
    "A transposed": lambda problem: problem.system.response.T,
    "noise inverse": lambda problem: problem.system.noise_inverse,
    "prior precision": lambda problem: problem.system.prior.operator,
    "preconditioner": lambda problem: problem.solver.preconditioner,
}


@pytest.mark.benchmark(group="operators")
@pytest.mark.parametrize("polarized", [False, True], ids=["I", "IQU"])
@pytest.mark.parametrize("name", OPERATORS)
def test_one_application(timed, skies, name, polarized):
    sky = skies(polarized=polarized)
    operator = OPERATORS[name](ls.Problem(sky.bands, sky.components))
    x = operator.domain.normal(np.random.default_rng(0))
    assert np.isfinite(timed(sky, lambda: operator.apply(x))).all()
