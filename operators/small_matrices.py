"""Stacks of small positive matrices whose rows may be in very different units."""

import numpy as np


def scaled_inverse(blocks: np.ndarray, ridge: float = 0.0) -> np.ndarray:
    """The inverse of each block, formed at a unit diagonal plus `ridge`. Rows with a zero diagonal stay zero."""
    norm = np.sqrt(np.einsum("...ii->...i", blocks))
    scale = np.divide(1, norm, out=np.zeros_like(norm), where=norm > 0)
    both = scale[..., :, None] * scale[..., None, :]
    return both * np.linalg.inv(both * blocks + (ridge + (norm == 0))[..., None] * np.eye(blocks.shape[-1]))
