"""Model skies with a known truth, for trying a set-up before the data exist and for testing."""

from .ground import ground_like
from .masks import planck_like_mask
from .planck import CASES, planck_like
from .sky import Sky, draw_sky, observe

__all__ = ["CASES", "Sky", "draw_sky", "ground_like", "observe", "planck_like", "planck_like_mask"]
