"""`slideops report` writes what a paper needs of one model version. Start at `report.py`."""
