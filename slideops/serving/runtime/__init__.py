"""A registered model carries this code, and runs it without slideops. Start at `scorer.py`."""
