"""Maps and figures as images that a page can embed. A map is coloured pixel by pixel, with no figure around it."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import AsinhNorm, Colormap, Normalize, to_hex
from matplotlib.figure import Figure
from PIL import Image

from .preview import mollweide
from .tables import pretty_unit

MAP_WIDTH = 560  # pixels: twice the width on the page
_HIDDEN = "#b9bdc4"
_WEBP = {"quality": 85, "method": 0}  # the quickest encoding, whose files are a fifth larger than the slowest's


@dataclass(frozen=True)
class Picture:
    """An image in WebP and base 64. A map also has the `colours` of its bar, evenly spaced `ticks`, and a `unit`."""

    caption: str
    image: str
    colours: tuple[str, ...] = ()
    ticks: tuple[str, ...] = ()
    unit: str = ""


def colour_scale(values: np.ndarray, *, centred: bool = True) -> Normalize:
    """Limits that ignore the rare extremes. A map with a bright plane gets a scale that compresses it."""
    seen = values[np.isfinite(values)]
    if seen.size == 0 or not seen.any():
        return Normalize(-1 if centred else 0, 1)
    if not centred:
        low, high = np.percentile(seen, [0.5, 99.5])
        if low == high:
            low, high = seen.min(), seen.max()
        margin = 0 if high > low else 0.05 * abs(high)
        if 0 < 2 * low < high:  # such as errors, whose scatter would otherwise fill the scale
            low = 0
        return Normalize(low - margin, high + margin)
    typical, limit = np.percentile(np.abs(seen[seen != 0]), [50, 99.7])
    return AsinhNorm(2 * typical, -limit, limit) if limit > 12 * typical else Normalize(-limit, limit)


def colour_map(scale: Normalize) -> Colormap:
    return colormaps["RdBu_r" if scale.vmin == -(scale.vmax or 0) else "viridis"].with_extremes(bad=_HIDDEN)


def colour_ticks(scale: Normalize) -> dict[str, float]:
    """Evenly spaced along the bar, by label."""
    ticks = np.asarray(scale.inverse(np.linspace(0, 1, 5 if isinstance(scale, AsinhNorm) else 3)))
    rounded = (float(f"{tick:.3g}") if abs(tick) > 1e-9 * abs(ticks[-1]) else 0 for tick in ticks)
    return {f"{value:g}": tick for value, tick in zip(rounded, ticks, strict=True)}


def coloured(values: np.ndarray, scale: Normalize, width: int = MAP_WIDTH) -> np.ndarray:
    """(row from the top, column, RGB): a preview in colour. Pixels without a value are grey."""
    colours = colour_map(scale)(scale(np.ma.masked_invalid(values)), bytes=True)[..., :3]
    if values.ndim == 1:
        return mollweide(colours, width, outside=255)[::-1]
    enlargement = max(width // max(values.shape), 1)
    return colours[::-1].repeat(enlargement, axis=0).repeat(enlargement, axis=1)


def of_map(caption: str, values: np.ndarray, unit: str, *, centred: bool = True, width: int = MAP_WIDTH) -> Picture:
    """`values` is a preview. A `centred` scale is symmetric about zero."""
    scale = colour_scale(values, centred=centred)
    image = io.BytesIO()
    Image.fromarray(coloured(values, scale, width)).save(image, "webp", **_WEBP)
    colours = tuple(map(to_hex, colour_map(scale)(np.linspace(0, 1, 11))))
    return Picture(caption, _text(image), colours, tuple(colour_ticks(scale)), pretty_unit(unit))


def of_figure(caption: str, figure: Figure) -> Picture:
    image = io.BytesIO()
    figure.savefig(image, format="webp", dpi=150, pil_kwargs=_WEBP)
    return Picture(caption, _text(image))


def _text(image: io.BytesIO) -> str:
    return base64.b64encode(image.getvalue()).decode("ascii")
