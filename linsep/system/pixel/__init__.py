"""The system whose unknowns are pixels."""
