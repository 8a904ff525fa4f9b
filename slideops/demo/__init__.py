"""The demo's synthetic slides are painted here. Start at `cohort.py`."""
