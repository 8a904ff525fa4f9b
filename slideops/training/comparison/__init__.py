"""`slideops compare` sets recipes side by side on the same folds. Start at `findings.py`."""
