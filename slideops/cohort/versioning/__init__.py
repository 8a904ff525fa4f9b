"""Each state of the data is a version in DVC and git. Start at `versions.py`."""
