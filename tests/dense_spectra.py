"""The quadratic estimator written out in pixels, from healpy's transforms alone."""

from itertools import pairwise

import healpy
import numpy as np

SPECTRA = ("TT", "EE", "BB", "TE", "TB", "EB")


def synthesis(nside, lmax):
    """(field, Stokes, pixel, mode) for real coefficients of unit variance per C_l, and each mode's l."""
    ell, m = healpy.Alm.getlm(lmax)
    units = [(i, value) for i in range(len(ell)) for value in ([1] if m[i] == 0 else [0.5**0.5, 0.5**0.5 * 1j])]
    matrix = np.zeros((3, 3, 12 * nside**2, len(units)))
    for field in range(3):
        for column, (index, value) in enumerate(units):
            alm = np.zeros((3, len(ell)), complex)
            alm[field, index] = value
            matrix[field, :, :, column] = healpy.alm2map(alm, nside)
    return matrix, ell[[index for index, _ in units]]


def dense_qml(bands, components, name, edges, spectra):
    """Band powers, their covariance, and windows (band power, spectrum, l) of one component. Beams must be absent."""
    nside = healpy.npix2nside(np.shape(bands[0].data)[-1])
    lmax = np.shape(components[0].prior.cl)[-1] - 1
    matrix, ell = synthesis(nside, lmax)
    rows = ["IQU".index(letter) for letter in bands[0].stokes]
    seen = bands[0].mask
    sky = matrix[:, rows][:, :, seen].reshape(3, -1, len(ell))
    data = np.concatenate([np.atleast_2d(band.data)[:, seen].ravel() for band in bands])
    noise = [np.broadcast_to(band.variance, (len(rows), len(seen)))[:, seen].ravel() for band in bands]
    covariance = np.diag(np.concatenate(noise))
    responses = {}
    for component in components:
        mixing = [component.sed.response(band.frequency) for band in bands]
        responses[component.name] = own = dict(zip("TEB", np.kron(np.reshape(mixing, (1, -1, 1)), sky), strict=True))
        for (x, y), cl in zip(SPECTRA, np.atleast_2d(component.prior.cl), strict=False):
            term = own[x] * cl[ell] @ own[y].T
            covariance += term if x == y else term + term.T
    inverse = np.linalg.inv(covariance)
    if bands[0].offsets:
        levels = np.zeros((len(rows), seen.sum(), 4))
        levels[0] = np.column_stack([np.ones(len(seen)), *healpy.pix2vec(nside, np.arange(len(seen)))])[seen]
        weighted = inverse @ (templates := np.kron(np.eye(len(bands)), levels.reshape(-1, 4)))
        inverse -= weighted @ np.linalg.solve(templates.T @ weighted, weighted.T)

    response = np.hstack(list(responses[name].values()))
    h, z = response.T @ inverse @ response, response.T @ inverse @ data

    def per_multipole(xy, values):
        """P for the spectrum `xy` with `values` as its C_l."""
        pair = np.zeros((3, 3))
        pair["TEB".index(xy[0]), "TEB".index(xy[1])] = pair["TEB".index(xy[1]), "TEB".index(xy[0])] = 1
        return np.kron(pair, np.diag(values))

    shape = (ell > 1) * 2 * np.pi / np.maximum(ell * (ell + 1), 1)
    bins = [shape * (low <= ell) * (ell < high) for low, high in pairwise(edges)]
    derivatives = [per_multipole(xy, values) for xy in spectra for values in bins]
    singles = np.array([[per_multipole(xy, shape * (ell == n)) for n in range(lmax + 1)] for xy in spectra])
    sandwiches = np.array([h @ p @ h for p in derivatives])
    fisher = np.tensordot(sandwiches, np.array(derivatives), ([1, 2], [1, 2])) / 2
    windows = np.tensordot(np.linalg.inv(fisher), np.tensordot(sandwiches, singles, ([1, 2], [2, 3])) / 2, 1)
    excess = np.linalg.solve(fisher, [(z @ p @ z - np.sum(p * h)) / 2 for p in derivatives])
    cl = dict(zip(SPECTRA, np.atleast_2d(next(c for c in components if c.name == name).prior.cl), strict=False))
    multipoles = np.arange(lmax + 1)
    prior = np.array([cl.get(xy, 0) * multipoles * (multipoles + 1) / (2 * np.pi) for xy in spectra])
    return np.tensordot(windows, prior, 2) + excess, np.linalg.inv(fisher), windows
