"""A patient is erased from all that a study has kept. Start at `erasure.py`."""
