"""Spaces, geometries and matrix-free operators."""
