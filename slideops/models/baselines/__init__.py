"""Baselines show how far colour, texture or the site alone would get. Start at `linear.py`."""
