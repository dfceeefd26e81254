"""Exact solutions around small islands and thin spits of data.

A few pixels fix a smooth field's value, but not its slope or curvature. A window, which fades all of them alike, cannot
follow that: it leaves weak dipoles and quadrupoles around the island. So a dense block over the hidden pixels
nearby adds their exact covariance if all else were observed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.linalg
from scipy.interpolate import CubicSpline
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist, squareform

from ...operators.base import Operator
from ...operators.geometry import Geometry
from ...operators.kernels import entrywise
from ...operators.local_blocks import LocalBlocks, collect
from ...operators.spaces import ProductSpace
from . import tuning
from .channels import Channel
from .clearance import smoothed
from .region import Region

DEPTH_STEP = 0.3  # blocks whose ln depth rounds to the same multiple of this share a kernel
KNOTS_PER_RADIAN = 20  # of phase, in the spline of the kernel, which is then good to 1e-8


@dataclass(frozen=True)
class Islands:
    """The hidden pixels of `grid` around the islands, as waves up to some multipole see them.

    Attributes:
        pixels: Those that this rank holds.
        positions, lost, log_depth: For those of all ranks: the centre, the share of the weight that is missing, and
            the logarithm of the depth nearby.
        members: (block, member): the places of each block's pixels in those three, the nearest first, and then −1.
        shares: The weight of each block, which is less where many overlap.
    """

    grid: Geometry
    pixels: np.ndarray
    positions: np.ndarray
    lost: np.ndarray
    log_depth: np.ndarray
    members: np.ndarray
    shares: np.ndarray


def find_islands(channel: Channel, grid: Geometry, region: Region) -> list[Islands]:
    """One set for each size of block, unless the channel is too weak to feel them. The region keeps the result."""
    reach = channel.reach(tuning.WINDOWED_SIGNAL)
    if (
        channel.stokes != "I"
        or np.interp(tuning.ISLAND_WAVE * reach, channel.ell, channel.signal) < tuning.ISLAND_SIGNAL
    ):
        return []
    step = round(np.log(reach) / np.log(tuning.ISLAND_SCALES))
    if (grid.pixels, step) not in region.islands:
        region.islands[grid.pixels, step] = list(_search(grid, region, tuning.ISLAND_SCALES**step))
    return region.islands[grid.pixels, step]


def _search(grid: Geometry, region: Region, reach: float) -> Iterator[Islands]:
    hidden = region.hidden(grid)
    company = smoothed(grid, 1 - hidden, tuning.THIN_SCALE / reach)
    least = -np.inf
    for most, phase, size, count in tuning.BLOCKS:
        thin = np.flatnonzero((hidden < 1) & (least <= company) & (company < most))
        # The loneliest come first, in an order that does not depend on the ranks.
        rows = collect(grid.pixels, np.column_stack([grid.positions(thin), company[thin].round(2)]))
        if len(rows):
            centres = _spread(rows[np.lexsort(rows.T), :-1], tuning.BLOCK_SPACING * phase / reach, count)
            yield from _around(centres, phase / reach, size, grid, region)
        least = most


def _around(centres: np.ndarray, radius: float, size: int, grid: Geometry, region: Region) -> Iterator[Islands]:
    """Blocks of at most `size` pixels, if any hidden pixel lies within `radius` of the `centres`."""
    lost = region.lost(grid)
    pixels = np.flatnonzero((lost > tuning.LEAST_LOST) & (region.clearance(grid) < radius))
    is_near = entrywise(partial(_is_near, KDTree(centres), radius, grid), bool, pixels)
    pixels = pixels[is_near]
    positions = collect(grid.pixels, grid.positions(pixels))
    if len(positions):
        distances, members = KDTree(positions).query(centres, size, distance_upper_bound=radius)
        members[np.isinf(distances)] = -1
        centres = centres[members[:, 0] >= 0]
        members = members[members[:, 0] >= 0][:, (members >= 0).any(axis=0)]
        overlapping = KDTree(centres).query_ball_point(centres, radius, return_length=True)
        lost, log_depth = (collect(grid.pixels, values[pixels]) for values in (lost, region.log_depth(grid)))
        yield Islands(
            grid, pixels, positions, lost, log_depth, members, np.minimum(tuning.MOST_OVERLAP / overlapping, 1)
        )


def _is_near(centres: KDTree, radius: float, grid: Geometry, pixels: np.ndarray) -> np.ndarray:
    return centres.query(grid.positions(pixels), distance_upper_bound=radius)[0] < np.inf


def _spread(points: np.ndarray, spacing: float, most: int) -> np.ndarray:
    """The points, in order, that lie further than `spacing` from all that were taken before them."""
    tree = KDTree(points)
    is_free = np.ones(len(points), bool)
    taken: list[int] = []
    while len(taken) < most and is_free.any():
        taken.append(int(np.argmax(is_free)))
        is_free[tree.query_ball_point(points[taken[-1]], spacing)] = False
    return points[taken]


def island_covariance(islands: Islands, channel: Channel, lmax: int, maps: ProductSpace, index: int) -> Operator:
    """What the blocks add to ν, times the pixel area, for the channel to `lmax` that is part `index` of `maps`."""
    blocks = partial(_blocks, islands, channel, lmax)
    return LocalBlocks(maps, maps.slices[index].start + islands.pixels, np.maximum(islands.members, 0), blocks)


def _blocks(islands: Islands, channel: Channel, lmax: int, which: np.ndarray) -> np.ndarray:
    """(1/lost − Ω k)⁻¹ − lost, by Woodbury's identity, with k the Wiener filter's kernel at the local depth."""
    grid = islands.grid
    members = islands.members[which]
    blocks = np.zeros((len(members), members.shape[1], members.shape[1]), np.float32)
    if not len(members):
        return blocks
    is_live = channel.ell <= lmax
    steps, kinds = np.unique(np.round(islands.log_depth[members[:, 0]] / DEPTH_STEP), return_inverse=True)
    depths = np.exp(DEPTH_STEP * steps, dtype=np.float64)
    signal = depths[:, None] * channel.signal[is_live]
    from_centre = np.linalg.norm(islands.positions[members] - islands.positions[members[:, :1]], axis=2)
    widest = 2 * from_centre[members >= 0].max() + 1 / lmax
    chords = np.linspace(0, widest, int(KNOTS_PER_RADIAN * widest * lmax))
    profiles = grid.pixel_area * grid.radial_profiles(channel.ell[is_live], signal / (1 + signal), chords)
    kernels = [CubicSpline(chords, profile) for profile in profiles]
    for block, row, kind, share in zip(blocks, members, kinds, islands.shares[which], strict=True):
        own = row[row >= 0]
        lost = islands.lost[own].astype(np.float64)
        precision = squareform(-kernels[kind](pdist(islands.positions[own])))
        np.fill_diagonal(precision, 1 / lost - profiles[kind, 0] + tuning.LEAST_EIGENVALUE)
        covariance = _inverse(precision) - np.diag(lost)
        block[: own.size, : own.size] = covariance * (share * grid.pixel_area / depths[kind])
    return blocks


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """Near the poles, HEALPix's quadrature errors give small eigenvalues either sign. Their size is the safe guess."""
    factor, failed = scipy.linalg.lapack.dpotrf(matrix)
    if failed:
        values, vectors = np.linalg.eigh(matrix)
        return vectors / np.maximum(np.abs(values), tuning.LEAST_EIGENVALUE) @ vectors.T
    upper = scipy.linalg.lapack.dpotri(factor)[0]
    return upper + np.triu(upper, 1).T
