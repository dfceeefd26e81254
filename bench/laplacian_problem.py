"""The benchmark problem for Eq. 17: seven bands, three components drawn from their priors, and a mask."""

import numpy as np
from scipy.spatial import KDTree

import linsep as ls
from linsep.operators.harmonic import PerDegree
from linsep.operators.healpix import Healpix
from linsep.operators.patch import Patch
from linsep.simulate.varying import DEPTHS, DUST, PIXEL_SIZE, SYNCHROTRON

HOLE_RADIUS = 3  # pixels


def laplacian_problem(size: int, *, sphere: bool = False, seed: int = 0) -> tuple[list[ls.Band], list[ls.Component]]:
    """A patch of `size`² pixels, or with `sphere` the whole sky at that nside, where x is φ/2π and y is (1 − z)/2."""
    rng = np.random.default_rng(seed)
    if sphere:
        grid = Healpix(size)
        vectors = grid.base.pix2vec(np.arange(grid.pixels.size))
        x, y = np.arctan2(vectors[:, 1], vectors[:, 0]) / (2 * np.pi) % 1, (1 - vectors[:, 2]) / 2
        positions = vectors / np.sqrt(grid.pixel_area)
    else:
        grid = Patch((size, size), PIXEL_SIZE)
        positions = np.indices(grid.shape).reshape(2, -1).T
        y, x = (positions.T + 0.5) / size
    holes = KDTree(rng.choice(positions, int(np.sqrt(len(x))) // 8))
    mask = (np.abs(y - 0.5 - 0.05 * np.sin(9 * x)) >= 0.12) & np.isinf(
        holes.query(positions, distance_upper_bound=HOLE_RADIUS + 1e-9)[0]
    )
    depth = np.exp(0.7 * np.sin(5 * x) * np.cos(4 * y))

    rms = {frequency: noise / PIXEL_SIZE for frequency, noise in list(DEPTHS.items())[:7]}
    seds = {"cmb": ls.sed.CMB(), "dust": DUST, "synchrotron": SYNCHROTRON}
    mixing = np.array([[sed.response(frequency) for sed in seds.values()] for frequency in rms])
    whitened = mixing / np.array(list(rms.values()))[:, None]
    thetas = 1 / (3 * np.diag(np.linalg.inv(whitened.T @ whitened)))

    # L⁻¹ = I + G/(1 − G) on white noise, which leaves a sphere's pixels their power past its lmax.
    synthesis, g = grid.synthesis(grid.lmax), grid.smoothing(grid.lmax)
    excess = synthesis @ PerDegree(grid.pixel_area * np.append(-1, g[1:] / (1 - g[1:])), synthesis.domain) @ synthesis.T
    sky = np.array([(white := grid.pixels.normal(rng) / theta**0.5) + excess.apply(white) for theta in thetas])
    bands = []
    for (frequency, sigma), row in zip(rms.items(), mixing, strict=True):
        variance = sigma**2 / depth
        data = row @ sky + np.sqrt(variance) * rng.normal(size=len(x))
        maps = {"data": data, "variance": variance, "mask": mask}
        maps = {name: values.reshape(grid.shape) for name, values in maps.items()}
        bands.append(ls.Band(frequency=float(frequency), pixel_size=None if sphere else PIXEL_SIZE, **maps))
    pairs = zip(seds.items(), thetas, strict=True)
    return bands, [ls.Component(name, sed, ls.LaplacianPrior(float(theta))) for (name, sed), theta in pairs]
