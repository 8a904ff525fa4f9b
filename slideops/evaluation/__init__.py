"""Predictions are measured, calibrated and tested here, on plain arrays. Start at `metrics.py`."""
