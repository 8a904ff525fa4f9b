"""Tissue, ink and focus are found on a small overview of the slide. Start at `overview.py`."""
