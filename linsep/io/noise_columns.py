"""Which columns of a file hold a band's noise, and the block of Stokes parameters that they make in each pixel."""

import re
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from ..errors import InputError
from .files import open_fits
from .header import MapInfo
from .sources import Source

WEIGHTS = ("inverse_variance", "hits")

_PAIR = re.compile(r"([ITQU])([ITQU])[-_ ]?(COV|VAR|W|WEIGHTS?)?")
_HITS = ("N_OBS", "HITS")
# Below this eigenvalue of its correlation matrix a block of weights is singular. Single precision leaves 1e-7 in an
# exactly singular one, and the covariance must survive being stored in it and inverted again.
_SINGULAR = 1e-5


def with_noise_columns(source: Source, stokes: str, form: str, data: Source) -> Source:
    """The source with all the columns that the noise of `stokes` needs, where the user has named none or a part."""
    if form == "hits" and stokes != "I" and _names(source) in ([], ["N_OBS"]):
        source = _wmap_weights(source) or source
    info, chosen = source.info, _names(source)
    named = _named_pairs(info, form)
    if not chosen or set(chosen) <= set(named.values()):
        picked = [pair for pair, name in named.items() if name in chosen]
        held = "".join(parameter for parameter in "IQU" if 2 * parameter in named)
        # The first entry stands for the set. Weights that leave out a Stokes parameter would take it as known.
        is_partial = form in WEIGHTS and set("".join(picked)) == set(stokes) < set(held)
        if set(stokes) <= set(held) and (picked in ([], [2 * stokes[0]]) or is_partial):
            needed = held if form in WEIGHTS and _is_coupled(named, stokes) else stokes
            return replace(source, column=[name for pair, name in named.items() if set(pair) <= set(needed)])
    if chosen == ["II_COV"] and stokes != "I":
        raise InputError(f"II_COV is the noise of I alone. For {stokes}, give the covariances of all of them.")
    if chosen:
        return source
    if form == "hits" and "II" in named:
        return replace(source, column=named["II"])
    if (source.file, info.hdu) == (data.file, data.info.hdu):
        raise InputError(f"name the columns that hold the `{form}` of {stokes}, out of {', '.join(info.columns)}.")
    if len(info.columns) == 1:
        return replace(source, column=0)
    if len(info.columns) > 3 and (len(stokes) > 1 or form in WEIGHTS):  # healpy names three I, Q and U regardless
        raise InputError(
            f"choose from {', '.join(info.columns)} with `column`, in the order {', '.join(_triangle('IQU'))}."
        )
    return replace(source, column=info.select(None, stokes))


def column_pairs(source: Source, stokes: str, form: str) -> list[str] | None:
    """The entry of the Stokes block, such as "QU", in each chosen column. None if one column serves every parameter."""
    chosen = _names(source)
    if len(chosen) == 1:
        return None
    by_name = {name: pair for pair, name in _named_pairs(source.info, form).items()}
    if set(chosen) <= set(by_name):
        pairs = [by_name[name] for name in chosen]
        if missing := [parameter for parameter in stokes if 2 * parameter not in pairs]:
            raise InputError(f"the columns {', '.join(chosen)} hold no noise for {missing[0]}.")
        return pairs
    layouts = [[2 * parameter for parameter in stokes], _triangle(stokes), ["II", *_triangle("QU")], _triangle("IQU")]
    for pairs in layouts:
        if len(pairs) == len(chosen):
            return pairs
    raise InputError(f"the noise of {stokes} cannot be {len(chosen)} columns.")


def stokes_block(rows: np.ndarray, pairs: list[str], flip_u: bool) -> tuple[np.ndarray, str]:
    """The symmetric blocks (n, n, pixels...) that these entries make, and their n Stokes parameters."""
    held = "".join(parameter for parameter in "IQU" if parameter in "".join(pairs))
    block = np.zeros((len(held), len(held), *rows.shape[1:]), rows.dtype)
    for pair, row in zip(pairs, rows, strict=True):
        i, j = map(held.index, pair)
        block[i, j] = block[j, i] = -row if flip_u and pair.count("U") == 1 else row
    return block, held


def invert_blocks(weights: np.ndarray) -> np.ndarray:
    """Invert (n, n, pixels...), overwriting them. What a singular block does not fix gets infinite variance."""
    flat = weights.reshape(*weights.shape[:2], -1)
    step = 1 << 18
    for start in range(0, flat.shape[2], step):
        blocks = np.moveaxis(flat[:, :, start : start + step], 2, 0)
        exact = blocks.astype(float)
        exact[~np.isfinite(exact).all(axis=(1, 2))] = 0
        size = np.sqrt(np.abs(np.einsum("pii->pi", exact)))
        size[size == 0] = 1
        scale = size[:, :, None] * size[:, None]
        blocks[:] = _inverse_correlations(exact / scale) / scale
    return flat.reshape(weights.shape)


def _inverse_correlations(blocks: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(blocks)
    regular = np.abs(np.linalg.det(blocks)) > 3 * _SINGULAR  # the other two eigenvalues multiply to at most 9/4
    inverse[regular] = np.linalg.inv(blocks[regular])
    values, vectors = np.linalg.eigh(blocks[~regular])
    is_null = (np.abs(values) < _SINGULAR)[:, None]
    pseudo = (vectors / np.where(is_null, np.inf, values[:, None])) @ vectors.mT
    is_free = (vectors**2 * is_null).sum(axis=2) > _SINGULAR**2
    pseudo[is_free[:, :, None] | is_free[:, None]] = 0
    np.einsum("pii->pi", pseudo)[is_free] = np.inf
    inverse[~regular] = pseudo
    return inverse


def _names(source: Source) -> list[str]:
    positions = [] if source.column is None else source.info.select(source.column)
    return [source.info.columns[position].upper() for position in positions]


def _triangle(stokes: str) -> list[str]:
    return ["".join(pair) for pair in combinations_with_replacement(stokes, 2)]


def _named_pairs(info: MapInfo, form: str) -> dict[str, str]:
    """The columns whose names say which entry of the block they hold, by that entry."""
    names = [name.upper() for name in info.columns]
    suffixes = {"variance": (None, "COV", "VAR"), "inverse_variance": (None, "W", "WEIGHT", "WEIGHTS")}
    named = {}
    if form == "hits" and (counts := [name for name in _HITS if name in names]):
        named["II"] = counts[0]
    for name in names:
        if (match := _PAIR.fullmatch(name)) and match[3] in suffixes.get(form, (None,)):
            named["".join(sorted(name[:2].replace("T", "I")))] = name
    return named


def _is_coupled(named: dict[str, str], stokes: str) -> bool:
    """Whether an entry ties one of `stokes` to a parameter outside it."""
    return any((pair[0] in stokes) != (pair[1] in stokes) for pair in named)


def _wmap_weights(source: Source) -> Source | None:
    """WMAP's polarised files keep N_OBS, QQ, QU and UU in the table after the maps."""
    if source.info.has("QQ") or source.info.nside is None:
        return None
    following = source.info.hdu + 1
    with open_fits(source.file) as hdus:
        is_table = following < len(hdus) and not hdus[following].is_image
        if not is_table or not {"QQ", "UU"} <= {name.upper() for name in hdus[following].columns.names}:
            return None
    weights = replace(source, hdu=following, column=None)
    return replace(weights, ordering=source.ordering or weights.info.ordering or source.info.ordering)
