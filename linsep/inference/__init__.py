"""Methods built on repeated linear solves: evidence, band powers, maximum entropy and spectral indices."""
