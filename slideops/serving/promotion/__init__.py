"""The gate decides which version is the champion. Start at `gate.py`."""
