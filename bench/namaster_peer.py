"""NaMaster's purified BB for bench/spectra.py: python namaster_peer.py GIVEN.npz FOUND.npy

It imports nothing of linsep, so it can run in an environment of its own. The result is D_l as (weighting, sky, bin),
and the last sky is the theory, binned. No noise bias is subtracted, since that does not change the scatter.
"""

import sys

import healpy
import numpy as np
import pymaster

# The length of the C2 taper in degrees, and the power of the inverse variance that multiplies it.
WEIGHTINGS = ((10, 1.0), (10, 0.5), (25, 0.5), (25, 0.0))


def band_powers(maps, weight, fwhm, edges, bb, taper, power):
    lmax = 3 * healpy.npix2nside(len(weight)) - 1
    mask = pymaster.mask_apodization(1.0 * (weight > 0), taper, apotype="C2") * (weight / weight.max()) ** power
    ends = np.unique([2, *edges, lmax + 1])
    bins = pymaster.NmtBin.from_edges(ends[:-1], ends[1:], is_Dell=True)
    beam = healpy.gauss_beam(np.radians(fwhm / 60), lmax)
    fields = (pymaster.NmtField(mask, np.array(sky, float), beam=beam, purify_b=True) for sky in maps)
    workspace = None
    found = []
    for field in fields:
        workspace = workspace or pymaster.NmtWorkspace.from_fields(field, field, bins)
        found.append(workspace.decouple_cell(pymaster.compute_coupled_cell(field, field))[3])
    theory = np.outer([0, 0, 0, 1], np.pad(bb, (0, lmax + 1 - len(bb))))
    found.append(workspace.decouple_cell(workspace.couple_cell(theory))[3])
    return np.array(found)[:, np.isin(ends[:-1], edges[:-1])]


if __name__ == "__main__":
    given = dict(np.load(sys.argv[1]))
    np.save(sys.argv[2], [band_powers(**given, taper=taper, power=power) for taper, power in WEIGHTINGS])
