"""Outlines from ImageScope, HALO, ASAP and QuPath are read as regions. Start at `reading.py`."""
