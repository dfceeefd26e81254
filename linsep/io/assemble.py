"""All that the commands need to turn a run file into bands and components, and fitted values back into its keys."""

from .run_bands import (
    band_readers,
    band_source,
    band_unit,
    bands_to_learn,
    fitted_band_settings,
    output_grid,
    simulation_readers,
)
from .run_components import build_components, default_fit, names_to_learn
from .seds import sed_settings

__all__ = [
    "band_readers",
    "band_source",
    "band_unit",
    "bands_to_learn",
    "build_components",
    "default_fit",
    "fitted_band_settings",
    "names_to_learn",
    "output_grid",
    "sed_settings",
    "simulation_readers",
]
