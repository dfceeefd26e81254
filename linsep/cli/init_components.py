"""The sky model that `linsep init` proposes: the components that a set of bands can support."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..model.sed import CO

_LOW = 80.0  # GHz: below it the foregrounds fall with frequency, and above it dust takes over
_DUSTY = 200.0  # GHz: above it dust outshines the other foregrounds by far

_TABLES = {
    "cmb": '# spectrum = "lcdm"  # the default; or a file from CAMB, CLASS or Planck\n',
    "synchrotron": "beta = -3.0\npivot = 30.0  # GHz; the map is in uK_RJ at this frequency\n",
    "free-free": "beta = -2.14\npivot = 30.0\n",
    "spinning-dust": "peak = 22.0  # GHz\nwidth = 0.5\npivot = 30.0\n",
    "dust-correlated": (
        "# Spinning dust and the thermal dust that follows it, in place of spinning-dust. `dust` holds the rest.\n"
        "peak = 22.0  # GHz\nwidth = 0.5\npivot = 30.0\nratio = 1.0  # uK_RJ at 353 GHz per uK_RJ at the pivot\n"
    ),
    "dust": "beta = 1.55\ntemperature = 19.6\npivot = 353.0\n",
    "sources": "beta = -2.1  # radio sources, whose power spectrum is white\npivot = 30.0\n",
    "co": "ratios = [[100.0, 1.0], [217.0, 0.62], [353.0, 0.29]]  # by band, in GHz\n",
    "thermal-sz": "",
}
_INTRODUCTION = """\
# A component's name chooses its SED. Those that these bands cannot support are left as comments.
# A foreground's power spectrum is learnt from the data, unless you give a file or
# spectrum = { amplitude = 100.0, slope = -2.7 }, which is D_l at l = 80 and the slope of C_l."""


class BandFacts(NamedTuple):
    """What the choice depends on. The frequency (GHz) and the beam (arcmin) are None if they are not known."""

    frequency: float | None
    fwhm: float | None
    has_intensity: bool


def proposed_components(bands: Sequence[BandFacts]) -> list[str]:
    """The CMB and the foregrounds that the bands see and can tell apart, most important first.

    A missing foreground biases the CMB and hides its error, while a needless one only costs time, since its learnt
    spectrum falls to zero. So from five frequencies up, there may be one more component than frequencies.
    """
    known = {band.frequency for band in bands if band.frequency is not None}
    unknown = sum(band.frequency is None for band in bands)
    count = len(known) + unknown
    low = sum(frequency < _LOW for frequency in known) + unknown
    high = count - low + unknown
    wanted = {"synchrotron": low >= 1, "dust": high >= 1}
    if any(band.has_intensity for band in bands):  # the others are hardly polarised
        resolves_clusters = sum(0 < (band.fwhm or 0) < 10 and 80 < (band.frequency or 0) < 400 for band in bands) >= 3
        # With no band that measures the thermal dust by itself, the spinning dust is its best tracer.
        spinning = "spinning-dust" if max(known, default=0) > _DUSTY else "dust-correlated"
        wanted |= {
            "free-free": low >= 3,
            "sources": count >= 5 and min(known, default=150) < 150,
            spinning: count >= 5 and sum(10 < frequency < _LOW for frequency in known) >= 3,
            "co": count >= 6 and all(any(CO().response(nu) for nu in known if abs(nu - at) < 20) for at in CO().ratios),
            "thermal-sz": count >= 6 and resolves_clusters,
        }
    return ["cmb", *(name for name in wanted if wanted[name])][: max(count + (count >= 5), 1)]


def component_tables(bands: Sequence[BandFacts]) -> str:
    """The run file's text for the proposed components, with the others as comments."""
    chosen = proposed_components(bands)
    blocks = [_INTRODUCTION]
    for name, body in _TABLES.items():
        table = f"[components.{name}]\n{body}"
        blocks.append(table if name in chosen else re.sub(r"(?m)^(?=.)", "# ", table))
    return "\n".join(blocks)
