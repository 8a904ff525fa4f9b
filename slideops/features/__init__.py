"""Slides become stored bags of features. `source.py` is the way in, and `pipeline.py` does the work."""
