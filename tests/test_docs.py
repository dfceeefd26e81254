"""The manual's links lead somewhere, and its self-contained examples run."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from dense import degrees, synthesis

import linsep as ls

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


RUNNABLE = [
    "solving",
    "pipelines",
    "noise",
    "car-maps",
    "templates",
    "polarisation",
    "operators",
    "laplacian-prior",
    "varying-spectra",
    "maximum-entropy",
    "evidence",
]


def run_examples(name, first=None):
    text, variables = (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8"), {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, variables)
        if first in variables:
            break
    return variables


@pytest.mark.parametrize("name", RUNNABLE)
def test_examples(name):
    variables = run_examples(name)
    assert variables.get("solution", variables.get("result")).error <= 0.1


def test_the_gibbs_recipe_samples_the_known_posterior():
    """With white noise on the whole sky, C_l + N_l follows an inverse χ² distribution about the power of the data."""
    gibbs, rng, lmax = run_examples("pipelines", "gibbs")["gibbs"], np.random.default_rng(1), 6
    ell, basis = degrees(lmax), synthesis(4, lmax)
    data = basis @ (3 * rng.normal(size=ell.size) * (ell > 1)) + rng.normal(size=192)
    power = np.bincount(ell, np.linalg.lstsq(basis, data)[0] ** 2)
    start = ls.Component("sky", [1.0], ls.HarmonicPrior(1.0 * (np.arange(lmax + 1) > 1)))
    problem = ls.Problem(ls.Band(frequency=100.0, data=data, variance=1.0), start)
    chain = np.array(list(gibbs(problem, "sky", 120, rng)))[5:, 2:]
    shares = scipy.stats.chi2.cdf(power[2:] / (chain + 4 * np.pi / 192), 2 * np.arange(2, lmax + 1) - 1)
    assert scipy.stats.kstest(shares.ravel(), "uniform").pvalue > 0.01


def test_every_page_is_listed_in_the_readme():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_api_reference_is_current():
    expected = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["page"]()
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == expected, "run python docs/make_api.py"
