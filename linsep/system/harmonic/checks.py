"""Refusals that need the whole system, made before any long work."""

import logging

import numpy as np

from ...errors import InputError
from ...operators.harmonic import PerDegree
from ..observation import Observation
from .free_modes import DEGENERATE, blind_pixels, free_reach, weakest_combination
from .system import HarmonicSystem

log = logging.getLogger("linsep")

POWER_MISMATCH = 1e6
TAIL_MISMATCH = 4.0  # the power past lmax may be this many times all that the data hold before it draws a warning


def check_system(system: HarmonicSystem) -> None:
    _check_separable(system.uniform)
    _check_holes(system.uniform)
    _check_power(system)
    _check_shared_noise(system)


def _check_shared_noise(system: HarmonicSystem) -> None:
    bands: dict[str, set[str]] = {}
    for field in system.noise_fields:
        if (group := field.noise.spectrum.shared) is not None:
            bands.setdefault(group, set()).add(system.observations[field.band].name)
    for group, names in bands.items():
        if len(names) == 1:
            log.warning("band %r: no other band shares %r, so its noise counts as its own", *names, group)


def _names(system: HarmonicSystem, flags: np.ndarray) -> str:
    return ", ".join(dict.fromkeys(repr(f.component) for f, flag in zip(system.fields, flags, strict=True) if flag))


def _check_separable(system: HarmonicSystem) -> None:
    degrees = np.flatnonzero(system.prior.free.any(axis=1))
    # Past the end of its grid a band sees only aliases of lower modes.
    resolved = system.modes.ell[:, None] <= [system.observations[band].geometry.lmax for band, _ in system.rows]
    information = system.information(system.offset_weights * resolved)
    values, vectors = weakest_combination(information[degrees], system.prior.free[degrees])
    if (values < DEGENERATE).any():
        first = np.argmax(values < DEGENERATE)
        raise InputError(
            f"the model is undetermined: at l = {system.modes.ell[degrees[first]]:.0f} no prior holds "
            f"{_names(system, np.abs(vectors[first]) > 1e-3)}, and the {len(system.observations)} band(s) cannot "
            "separate what is left free there; add a prior or a band, or lower lmax"
        )
    free = system.modes.multiplicity @ system.prior.free
    data = sum(o.noise.count for o in system.observations)
    if free.sum() > data:
        raise InputError(
            f"the model is undetermined: no prior holds {free.sum()} modes of {_names(system, free > 0)}, and the "
            f"masks and offsets leave only {data} data; give a prior, or a lower lmax"
        )


def _has_no_mask(observation: Observation) -> bool:
    return observation.noise.count >= observation.noise.domain.whole_size - len(observation.template_names)


def _check_holes(system: HarmonicSystem) -> None:
    """Modes up to l can gather in a hole of radius r with a share exp(−2 l r) outside it, so l r > 8 hides them."""
    grid = system.geometry.whole_sky(len(system.blocks))
    reach = free_reach(system)
    if all(o.sky_fraction > 1 - 1e-9 and _has_no_mask(o) for o in system.observations):
        return
    for ell in np.unique(reach[reach > 2]):
        free = reach >= ell
        blind = blind_pixels(system, free)
        if not grid.pixels.any(blind):
            continue
        # A Gaussian average of the blind pixels passes 0.99 at the centre of a hole of radius 3σ.
        sigma = max(2.7 / ell, 4.5 / grid.lmax)
        lmax = min(int(5 / sigma), grid.lmax)
        transform = grid.synthesis(lmax)
        kernel = grid.pixel_area * np.exp(-0.5 * (sigma * grid.modes(lmax).ell) ** 2)
        depth = (transform @ PerDegree(kernel, transform.domain) @ transform.T).apply(blind.astype(np.float64))
        if grid.pixels.max(depth) > 0.99:
            raise InputError(
                f"the model is undetermined: no prior holds {_names(system, free)} up to l = {ell:.0f}, and the mask "
                "has holes in which no data do either; give a prior, or a lower lmax"
            )


def _check_power(system: HarmonicSystem) -> None:
    """Compare each band's weighted mean square with what prior and noise predict, to catch a slip of units."""
    prior = system.uniform.prior
    ell = system.modes.ell
    variance = prior.held_variance
    per_degree = system.modes.multiplicity[:, None] * np.einsum("lrf,lf->lr", system.blocks**2, variance)
    unbounded = ((system.blocks != 0) & prior.free[:, None, :]).any(axis=2)
    shifted = system.mean is not None or system.coupling is not None or bool(system.terms)
    for index, observation in enumerate(system.observations):
        if observation.filter is not None:  # it may take or add any share of the power
            continue
        rows = [row for row, (band, _) in enumerate(system.rows) if band == index]
        noise = observation.noise
        data = observation.data()
        found = noise.chi_squared(data) / max(noise.count, 1)
        grid = observation.geometry
        area = max(grid.sky_area, grid.pixel_area * grid.pixels.whole_size)  # with a patch's margin
        to_chi_squared = system.row_weights[rows] * grid.pixel_area / area / len(rows)
        signal = per_degree[:, rows] @ to_chi_squared
        # A wide prior on the monopole or dipole, or one whose largest scales a small field cannot hold, is no slip.
        least = 1 + signal[ell >= max(2, 2 / np.sqrt(area * max(observation.sky_fraction, 1e-12) / np.pi))].sum()
        # Data that are all offsets leave only rounding.
        too_low = 0 < found < least / POWER_MISMATCH and found > 1e-20 * observation.own_noise.chi_squared(data)
        too_high = found > (1 + signal.sum()) * POWER_MISMATCH and not (shifted or unbounded[:, rows].any())
        if too_low or too_high:
            ratio = found / (least if too_low else 1 + signal.sum())
            raise observation.band.error(
                f"its data have {ratio:.1e} times the power that the priors and its noise predict; check the units "
                "(maps are µK_CMB unless `unit` says otherwise, variances that unit squared, and spectra µK²)"
            )
        if observation.unresolved_share > 1 and 0 < found < 1 / TAIL_MISMATCH:
            log.warning(
                "band %r: the priors put at least %.2g times its data's variance past lmax, where it counts as noise; "
                "end a spectrum at lmax if it is only meant to be wide",
                observation.name,
                1 / found,
            )
