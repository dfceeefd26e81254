"""Approximate inverses of K for harmonic unknowns."""
