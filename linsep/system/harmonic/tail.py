"""Draws of the sky past the components' lmax, as it really enters the bands. A system counts it as white noise."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...model.component import Component
from ...operators.geometry import FIELDS, Geometry
from ...operators.harmonic import PerDegree
from ...operators.precision import HarmonicPrecision
from ...operators.spaces import ProductSpace
from ..base import System
from ..beams import beam_rows, continued_beam
from ..mixing import band_response
from . import spectra
from .reach import goes_past, variance_past

LONGEST_TAIL = 3  # times the grid's last multipole; only a band with no beam and no pixel window sees further


def tail_end(component: Component, grid: Geometry, lmax: int) -> int:
    """The last multipole of a draw of the tail."""
    given = spectra.given_spectra(component)
    if given is None or not goes_past(component, lmax):
        return lmax
    return int(max(lmax, min(given.shape[1] - 1, LONGEST_TAIL * (grid.lmax + 1), grid.last_multipole)))


def draw_tail(
    component: Component, kinds: str, grid: Geometry, lmax: int, top: int, rng: np.random.Generator
) -> np.ndarray:
    """Rows (field, coefficient) up to `top` that are zero up to `lmax`."""
    covariance = spectra.covariance(component, kinds, grid, top)
    covariance[: grid.modes(lmax).degrees] = 0
    return gaussian_fields(ProductSpace([grid.modes(top)] * len(kinds)), covariance, rng)


def gaussian_fields(
    space: ProductSpace, covariance: np.ndarray, rng: np.random.Generator, coupling: np.ndarray | None = None
) -> np.ndarray:
    """C (Uᵀξ − Λt), where UᵀU = C⁻¹, as rows (field, coefficient). It is zero on free modes."""
    prior = HarmonicPrecision(space, covariance)
    force = prior.root.apply_adjoint(space.normal(rng)) - (0 if coupling is None else coupling.reshape(-1))
    held = np.where(prior.held[:, :, None] & prior.held[:, None, :], covariance, 0)
    return PerDegree(held, space).apply(force).reshape(len(space.parts), -1)


def observed_tails(system: System, components: Sequence[Component], rng: np.random.Generator) -> Iterator[np.ndarray]:
    """One draw of all the tails, as a vector for each band in turn. An SED that varies counts as its mean."""
    grid = system.geometry
    bands = [observation.band for observation in system.observations]
    tails = []
    for component in components:
        fields = [system.fields[index] for index in system.indices(component.name)]
        if goes_past(component, lmax := fields[0].lmax):
            kinds = "".join(field.kind for field in fields)
            top = tail_end(component, grid, lmax)
            tails.append(
                (component, kinds, top, draw_tail(component, kinds, grid, lmax, top, rng), rng.integers(2**63))
            )
    last = max(top for _, _, top, _, _ in tails)
    for index, observation in enumerate(system.observations):
        band = observation.band
        if band.beam is not None:
            observation = observation.with_band(beam=continued_beam(beam_rows(band.beam, "TEB", band.error), last))
        transfer = observation.transfer(last)
        transform = observation.synthesis(last, observation.needed)
        total = transform.domain.zeros()
        aliased = np.zeros(observation.seen.shape)
        for component, kinds, top, rows, seed in tails:
            responses = np.array(
                [band_response(component, bands, index, kind != "T").mean() for kind in FIELDS[band.stokes]]
            )
            same_kind = np.equal.outer(list(FIELDS[band.stokes]), list(kinds))
            blocks = (transfer * responses)[:, :, None] * same_kind
            PerDegree(blocks, ProductSpace([grid.modes(top)] * len(kinds)), transform.domain).add_to(
                total, rows.ravel()
            )
            # What lies further still looks white, but is the same in all the bands on one grid.
            rms = np.sign(responses) * np.sqrt(variance_past(top, component, bands, index, observation.geometry))
            aliased += rms[:, None] * transform.target.normal(np.random.default_rng(seed)).reshape(aliased.shape)
        maps = transform.apply(total) + aliased.ravel()
        yield observation.seen.ravel() * (maps if observation.filter is None else observation.filter.apply(maps))
