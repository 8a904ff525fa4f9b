"""Slides are found, opened, surveyed and cut into cells. Start at `slide.py` and `survey.py`."""
