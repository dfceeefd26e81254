"""Refusals that need the whole system, made before any long work."""

import numpy as np

from ...errors import InputError
from ...operators.harmonic import PerDegree
from ...operators.templates import MarginalisedNoise
from ..observation import Observation
from .system import HarmonicSystem

POWER_MISMATCH = 1e6
DEGENERATE = 1e-12  # an eigenvalue of the normalised data term below this is rounding, not information


def check_system(system: HarmonicSystem) -> None:
    _check_separable(system.uniform)
    _check_holes(system.uniform)
    _check_power(system)


def _names(system: HarmonicSystem, flags: np.ndarray) -> str:
    return ", ".join(dict.fromkeys(repr(f.component) for f, flag in zip(system.fields, flags, strict=True) if flag))


def _weakest(information: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenvalue and its vector for each normalised block, among the `free` fields."""
    norm = np.sqrt(np.einsum("...ii->...i", information))
    scale = np.divide(free, norm, out=np.zeros_like(norm), where=norm > 0)
    unit = information * scale[..., :, None] * scale[..., None, :] + ~free[..., None] * np.eye(free.shape[-1])
    values, vectors = np.linalg.eigh(unit)
    return values[..., 0], vectors[..., 0]


def _check_separable(system: HarmonicSystem) -> None:
    degrees = np.flatnonzero(system.prior.free.any(axis=1))
    # Past the end of its grid a band sees only aliases of lower modes.
    resolved = system.modes.ell[:, None] <= [system.observations[band].geometry.lmax for band, _ in system.rows]
    information = system.information(system.offset_weights * resolved)
    values, vectors = _weakest(information[degrees], system.prior.free[degrees])
    if (values < DEGENERATE).any():
        first = np.argmax(values < DEGENERATE)
        raise InputError(
            f"the model is undetermined: at l = {system.modes.ell[degrees[first]]:.0f} no prior holds "
            f"{_names(system, np.abs(vectors[first]) > 1e-3)}, and the {len(system.observations)} band(s) cannot "
            "separate what is left free there; add a prior or a band, or lower lmax"
        )
    free, data = system.modes.multiplicity @ system.prior.free, sum(o.noise.count for o in system.observations)
    if free.sum() > data:
        raise InputError(
            f"the model is undetermined: no prior holds {free.sum()} modes of {_names(system, free > 0)}, and the "
            f"masks and offsets leave only {data} data; give a prior, or a lower lmax"
        )


def blind_pixels(system: HarmonicSystem, free: np.ndarray) -> np.ndarray:
    """This rank's pixels of the whole sky where the bands that observe cannot separate the `free` fields."""
    grid, first = system.geometry.whole_sky(len(system.blocks)), np.argmax(system.prior.free[:, free].all(axis=1))
    seen = np.empty((len(system.rows), grid.pixels.size), bool)
    for row, (band, kind) in zip(seen, system.rows, strict=True):
        observation = system.observations[band]
        own = observation.seen[0] if kind == "T" else observation.seen[-2] & observation.seen[-1]
        row[:] = observation.geometry.values_at(own, grid)
    packed = np.ascontiguousarray(np.packbits(seen, axis=0).T)
    _, examples, pattern = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    response = system.blocks[first] * np.sqrt(system.row_weights)[:, None]
    information = np.einsum("rp,ri,rj->pij", seen[:, examples], response, response)
    return (_weakest(information, np.broadcast_to(free, information.shape[:2]))[0] < DEGENERATE)[pattern]


def free_reach(system: HarmonicSystem) -> np.ndarray:
    """For each field, the multipole up to which all of its live modes are free. Only these can hide in a hole."""
    first_held = np.argmax(np.vstack([system.prior.held, np.ones(len(system.fields), bool)]), axis=0)
    degree = np.arange(len(system.blocks))[:, None]
    return np.max(system.modes.ell[:, None] * (system.prior.free & (degree < first_held)), axis=0)


def _has_no_mask(observation: Observation) -> bool:
    return observation.noise.count >= observation.noise.domain.whole_size - len(observation.template_names)


def _check_holes(system: HarmonicSystem) -> None:
    """Modes up to l can gather in a hole of radius r with a share exp(−2 l r) outside it, so l r > 8 hides them."""
    grid, reach = system.geometry.whole_sky(len(system.blocks)), free_reach(system)
    if all(o.sky_fraction > 1 - 1e-9 and _has_no_mask(o) for o in system.observations):
        return
    for ell in np.unique(reach[reach > 2]):
        free = reach >= ell
        blind = blind_pixels(system, free)
        if not grid.pixels.ranks.max(blind.any()):
            continue
        # A Gaussian average of the blind pixels passes 0.99 at the centre of a hole of radius 3σ.
        sigma = max(2.7 / ell, 4.5 / grid.lmax)
        lmax = min(int(5 / sigma), grid.lmax)
        transform = grid.synthesis(lmax)
        kernel = grid.pixel_area * np.exp(-0.5 * (sigma * grid.modes(lmax).ell) ** 2)
        depth = (transform @ PerDegree(kernel, transform.domain) @ transform.T).apply(blind.astype(np.float64))
        if grid.pixels.ranks.max(depth.max(initial=0)) > 0.99:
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
        weighted = noise.apply(data)
        found = noise.domain.dot(data, weighted) / max(noise.count, 1)
        grid = observation.geometry
        area = max(grid.sky_area, grid.pixel_area * grid.pixels.whole_size)  # with a patch's margin
        to_chi_squared = system.row_weights[rows] * observation.geometry.pixel_area / area / len(rows)
        signal = per_degree[:, rows] @ to_chi_squared
        # A wide prior on the monopole or dipole, or one whose largest scales a small field cannot hold, is no slip.
        least = 1 + signal[ell >= max(2, 2 / np.sqrt(area * max(observation.sky_fraction, 1e-12) / np.pi))].sum()
        absorbed = isinstance(noise, MarginalisedNoise) and found < 1e-20 * noise.domain.dot(data, noise.plain @ data)
        too_low = 0 < found < least / POWER_MISMATCH and not absorbed
        too_high = found > (1 + signal.sum()) * POWER_MISMATCH and not (shifted or unbounded[:, rows].any())
        if too_low or too_high:
            ratio = found / (least if too_low else 1 + signal.sum())
            raise observation.band.error(
                f"its data have {ratio:.1e} times the power that the priors and its noise predict; check the units "
                "(maps are µK_CMB unless `unit` says otherwise, variances that unit squared, and spectra µK²)"
            )
