"""Bands, components, spectra, units and priors, as plain data."""
