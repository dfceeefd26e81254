"""The system whose unknowns are harmonic coefficients."""
