"""Approximate inverses of K for pixel unknowns."""
