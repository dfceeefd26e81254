"""The verdict on a solution."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc

from ...posterior import Posterior
from ...system import System
from ...system.residuals import band_fits
from .cause import likely_cause
from .comparison import CHANCE, LARGEST_CHI_SQUARED, Comparison
from .residuals import misfits, octaves_of
from .result import BandVerdict, Verdict
from .trials import Trial, run_trials

_BAD = "The model fits badly."
_CONSEQUENCE = "The maps solve the stated model, but their errors are larger than it implies."
_UNTESTABLE = 1e-3  # the expected χ² per datum below which a model can match any data
_MOST_LISTED = 4


def judge(
    posterior: Posterior, x: np.ndarray, data: Sequence[Any] | None = None, trials: Sequence[Trial] | None = None
) -> Verdict:
    """Hold each band's χ² and residual spectrum against those of simulated skies that obey the model.

    Args:
        x: The posterior mean.
        data: The maps that it was solved for, if they are not the bands' own.
        trials: The result of `run_trials`, if that is at hand.
    """
    system = posterior.system
    data = [None] * len(system.observations) if data is None else data
    trials = run_trials(posterior) if trials is None else trials
    if not trials:
        return _by_chi_squared_alone(system, x, data)
    bands = []
    fits = {}
    lmaxes = system.unknowns.lmax.values()
    correlated = system.noise_chi_squared(x)
    for index, (octaves, residual) in enumerate(zip(octaves_of(system), misfits(system, x, data), strict=True)):
        noise = octaves.observation.noise
        weighted = noise.apply(residual)
        band = Comparison(octaves, octaves.reduce(weighted), [trial.residuals[index] for trial in trials], min(lmaxes))
        bands.append(band)
        fits[band.name] = band.as_fit(noise.domain.dot(residual, weighted), float(correlated[index]))
    too_high = [band for band in bands if band.has_excess or band.worst_octave or band.has_peaks]
    if not too_high:
        return _without_excess(bands, fits)
    pairs = zip(misfits(system, x, data), system.predict(system.sky(x)), strict=True)
    cause = likely_cause(bands, pairs, max(lmaxes))
    detail = f"{_excesses(too_high)} Likely cause: {cause.name}. {cause.explanation}"
    if any(band.level == "bad" for band in bands):
        return Verdict("bad", _BAD, f"{detail} {_CONSEQUENCE}", cause.name, fits)
    return Verdict("caution", "The model fits only roughly.", detail, cause.name, fits)


def _excesses(bands: Sequence[Comparison]) -> str:
    """What stands out, from the worst band down."""
    bands = sorted(bands, key=lambda band: -band.severity)
    worst = bands[0]
    sentences = []
    if high := [f"{band.name} ({_rounded(band.ratio)})" for band in bands if band.has_excess]:
        sentences.append(f"χ² over the expected is too high in {_listed(high)}.")
    if (octave := worst.worst_octave) is not None and not worst.power_ratio[octave] < 1.5 * worst.ratio:
        first, end = worst.octaves.edges[octave[1] : octave[1] + 2]
        field = f" in {worst.octaves.kinds[octave[0]]}" * (len(worst.octaves.kinds) > 1)
        ratio = worst.found.power[octave] / worst.expected_power[octave]
        place = f"{field} at l = {first} to {end - 1}"
        sentences.append(f"The residual of {worst.name} has {_rounded(ratio)} times the expected power{place}.")
    return " ".join(sentences) or f"The residual stands out in {_listed([band.name for band in bands])}."


def _without_excess(bands: Sequence[Comparison], fits: Mapping[str, BandVerdict]) -> Verdict:
    found, expected, count = np.sum([(fit.chi_squared, fit.expected, fit.count) for fit in fits.values()], axis=0)
    if expected < _UNTESTABLE * count:
        return Verdict("caution", "χ² cannot test this model.", "It has enough unknowns to match any data.", None, fits)
    if low := [f"{band.name} ({band.ratio:.2g})" for band in bands if band.has_deficit]:
        detail = (
            f"χ² over the expected is too low in {_listed(low)}. The noise is overstated on some scales, or the "
            "priors are too wide, so the stated errors may be larger than the true ones."
        )
        return Verdict("caution", "The residuals are smaller than the stated noise.", detail, "noise level", fits)
    detail = (
        f"χ² per datum is {found / count:.3g}, where {expected / count:.3g} is expected, and no band's residual "
        "spectrum stands out."
    )
    if any(band.is_overstated for band in bands):
        detail += " Smoothed noise, or the sky past lmax, is modelled only roughly, so χ² need not match."
    return Verdict("good", "The model fits.", detail, None, fits)


def _by_chi_squared_alone(system: System, x: np.ndarray, data: Sequence[Any]) -> Verdict:
    """For a model that cannot be simulated. Whatever the solution absorbs, χ² should not exceed the number of data."""
    fits = {}
    for observation, fit in zip(system.observations, band_fits(system, x, data), strict=True):
        noise = observation.noise
        value = fit.chi_squared
        is_high = value > LARGEST_CHI_SQUARED * noise.count and chdtrc(noise.count, value) < CHANCE
        fits[observation.name] = BandVerdict(
            "bad" if is_high else "good", value, noise.count, np.nan, np.empty(0), {}, {}
        )
    if high := [
        f"{name} ({_rounded(fit.chi_squared / fit.count)})" for name, fit in fits.items() if fit.level == "bad"
    ]:
        return Verdict("bad", _BAD, f"χ² per datum is too high in {_listed(high)}. {_CONSEQUENCE}", None, fits)
    detail = "That is the only test, since this model has no Gaussian draws to compare the residuals with."
    return Verdict("good", "No band's χ² is too high.", detail, None, fits)


def _rounded(ratio: float) -> str:
    return f"{ratio:,.0f}" if 100 <= ratio < 1e6 else f"{ratio:.3g}"


def _listed(words: Sequence[str]) -> str:
    if len(words) > _MOST_LISTED + 1:
        words = [*words[:_MOST_LISTED], f"{len(words) - _MOST_LISTED} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
