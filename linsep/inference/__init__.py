"""Methods built on repeated linear solves: draws, evidence, maximum entropy and spectral indices."""
