"""A plan's candidates are searched, tracked and joined into a final model. Start at `search.py`."""
