"""Label tables are read here as people really save them. Start at `labels.py`."""
