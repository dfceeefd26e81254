"""Iterative methods for any symmetric positive definite operator. Nothing here knows of the sky."""
