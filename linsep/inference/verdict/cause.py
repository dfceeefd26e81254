"""The likeliest cause of a misfit, from the marks that each leaves in the residuals.

| Cause              | The excess is                                                       |
|--------------------|---------------------------------------------------------------------|
| beam, calibration  | a copy of one band's sky, which grows as l² for a beam              |
| sources            | in few pixels, and as strong on small scales as on large ones       |
| missing component  | on large scales, and in few pixels or the same map in several bands |
| correlated noise   | on large scales, everywhere, and unrelated between bands            |
| lmax               | only above the components' lmax                                     |
| noise level        | none of these                                                       |
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from .comparison import Comparison

# Each lies between the values that simulated faults of the kinds which it tells apart have given.
COPY_SHARE = 0.4  # of the excess χ², that a copy of the sky must explain
PEAKED = 1.5  # the kurtosis, over the trials', of an excess that lies in few pixels
DIFFUSE = 4.0  # its power on large scales over that on the beam's, from which it is no set of sources
RED = 1.5  # the same for the whole residual, from which noise is not white
SMOOTHED = 0.3  # the power on the smallest scales, over the expected, below which the noise was smoothed
BELOW_LMAX = 0.4  # the ratio below the components' lmax over that above, if the excess is sky that they leave out
ONE_MAP = 0.8  # the share of the excess in all bands that one map must explain
ONE_BAND = 0.94  # the squared cosine between that map's pattern over the bands, and the pattern of one band's noise
_LEAST_STAYING = 0.01  # of a band's noise in its residual; a rough trial cannot measure less


@dataclass(frozen=True)
class Cause:
    name: str
    explanation: str


def likely_cause(bands: Sequence[Comparison], misfits: Iterable[tuple[np.ndarray, ...]], components_lmax: int) -> Cause:
    """`misfits` yields each band's residual, and its model of the sky."""
    if copy := _copy_of_the_sky(bands, misfits):
        return copy
    worst = max(bands, key=lambda band: (band.level == "bad", band.has_peaks, band.severity))
    if worst.kurtosis > PEAKED:
        return _diffuse_emission(worst) if _is_diffuse(worst) else _sources(worst)
    if (octave := worst.worst_octave) is not None:
        if _is_above_lmax(worst, octave, components_lmax):
            return Cause(
                "lmax",
                f"The excess of {worst.name} lies above l = {components_lmax}, where the components end. Raise `lmax`, "
                "or give priors that go on past it.",
            )
        if worst.finest_ratio < SMOOTHED and not worst.is_overstated:
            return Cause(
                "correlated noise",
                f"{worst.name} has too much noise on large scales and almost none on small ones, as a smoothed map "
                "has. State that with `noise_spectrum`.",
            )
        if worst.octaves_above(RED, level=worst.finest_ratio)[octave[0]].any():
            return _large_scale_excess(bands, worst, octave)
    return Cause(
        "noise level",
        f"The excess of {worst.name} is like white noise, so its variance is understated, or a prior is too tight. "
        "The evidence can fit both.",
    )


def _is_above_lmax(band: Comparison, octave: tuple[int, int], lmax: int) -> bool:
    modelled = band.octaves.edges[1:] <= lmax + 1
    return not modelled[octave[1]] and band.pooled_ratio(modelled) < BELOW_LMAX * band.power_ratio[octave]


def _copy_of_the_sky(bands: Sequence[Comparison], misfits: Iterable[tuple[np.ndarray, ...]]) -> Cause | None:
    """Fit each band's residual with its own model m times 1, and times l².

    An error ε m in the data leaves z·m = ε λ m·m, where λ is the share of the band's noise that stays in its residual,
    and fitting ε lowers the χ² of all bands by (z·m)² / (λ m·m).
    """
    shape = (len(bands), 3, max(len(band.octaves.white) for band in bands))
    overlap, weight = np.zeros((2, *shape))
    for index, (band, (residual, model)) in enumerate(zip(bands, misfits, strict=True)):
        octaves = band.octaves
        z, m = (octaves.analyse(octaves.whiten(octaves.observation.noise.apply(v))) for v in (residual, model))
        place = index, ["TEB".index(kind) for kind in octaves.kinds], slice(len(octaves.white))
        overlap[place] = octaves.product(z, m)
        stays = np.clip(band.expected_power / np.maximum(octaves.white, 1), _LEAST_STAYING / octaves.redness(), 1)
        weight[place] = stays * octaves.product(m, m)
    # A prior pulls the model towards zero in all bands alike. A fault in one band sets them against each other.
    opposed = np.abs(overlap.sum(axis=0)) < 0.5 * np.abs(overlap).sum(axis=0)
    forms = np.stack([np.ones(shape[2]), 4.0 ** np.arange(shape[2])])
    projection = (overlap * opposed).sum(axis=1) @ forms.T
    gain = projection**2 / np.maximum((weight * opposed).sum(axis=1) @ forms.T**2, 1e-300)
    # Where a field of noise takes part of the residual, χ² is that many times the power of the white rest.
    excess = sum(np.sum(np.maximum(b.found.power - b.expected_power, 0) * b.octaves.redness()) for b in bands)
    index, is_beam = divmod(int(gain.argmax()), 2)
    if gain.max() <= COPY_SHARE * excess:
        return None
    name = bands[index].name
    is_brighter = projection[index, is_beam] > 0
    if is_beam:
        return Cause(
            "beam",
            f"The residual of {name} is a copy of the sky's small scales, so its beam is "
            f"{'narrower' if is_brighter else 'wider'} than stated, or its pixel window is wrong.",
        )
    return Cause(
        "calibration",
        f"{name} is {'brighter' if is_brighter else 'fainter'} than the model on all scales. Check its unit, gain and "
        "bandpass. A wrong SED or a missing component can look the same.",
    )


def _is_diffuse(band: Comparison) -> bool:
    """Whether the excess is far stronger on large scales than where the beam begins to cut it."""
    octaves = band.octaves
    beam = np.abs(octaves.observation.transfer(octaves.lmax)[:, 0])
    reach = octaves.modes.ell[beam >= 0.5 * beam.max()].max()
    ends = octaves.edges[1:]
    large = band.pooled_ratio(ends <= max(reach / 4, 8)) - 1
    small = band.pooled_ratio((ends > reach / 2) & (ends <= reach + 1)) - 1
    return bool(large > DIFFUSE * max(small, 0.1))


def _sources(band: Comparison) -> Cause:
    return Cause(
        "sources",
        f"The excess of {band.name} lies in a few pixels. Mask the brightest, or add a component of sources.",
    )


def _diffuse_emission(band: Comparison) -> Cause:
    return Cause(
        "missing component",
        f"The excess of {band.name} is extended and lies in part of the sky. Add a component, fit the SEDs, or widen "
        "the mask.",
    )


def _large_scale_excess(bands: Sequence[Comparison], worst: Comparison, octave: tuple[int, int]) -> Cause:
    """Emission is one map, seen in several bands. Noise is another map in each."""
    kind = worst.octaves.kinds[octave[0]]
    sharing = [band for band in bands if kind in band.octaves.kinds]
    low_octaves = worst.octaves.low_octaves()
    highest_shared = int(worst.octaves.modes.max(low_octaves))
    # Low octaves have too few modes to show how many maps there are, so take the last that stands out clearly.
    ratios = np.nan_to_num(worst.power_ratio[octave[0], : highest_shared + 1])
    chosen = low_octaves == np.flatnonzero(ratios >= min(ratios.max(), 4.0))[-1]

    def covariance(residuals: Sequence[np.ndarray]) -> np.ndarray:
        rows = [low[band.octaves.kinds.index(kind), chosen] for band, low in zip(sharing, residuals, strict=True)]
        return np.array([[worst.octaves.modes.dot(first, second) for second in rows] for first in rows])

    trials = range(len(worst.trials))
    expected = np.mean([covariance([band.trials[trial].low for band in sharing]) for trial in trials], axis=0)
    sizes, patterns = np.linalg.eigh(covariance([band.found.low for band in sharing]) - expected)
    noise = (
        f"The excess of {worst.name} grows towards large scales, as 1/f noise does. State that with `noise_spectrum`."
    )
    if sizes[-1] < ONE_MAP * sizes[sizes > 0].sum():
        return Cause("correlated noise", noise)
    # Noise in one band reaches the others through the solution, in the pattern of its column of `expected`.
    alignment = (patterns[:, -1] @ expected) ** 2 / np.maximum(np.sum(expected**2, axis=0), 1e-300)
    if alignment.max() > ONE_BAND:
        return Cause("correlated noise", f"{noise} A missing component that only this band sees would look the same.")
    return Cause(
        "missing component",
        f"{worst.name} and other bands share one pattern on large scales. Add a component, or fit the SEDs. "
        "1/f noise in that one band can look the same.",
    )
