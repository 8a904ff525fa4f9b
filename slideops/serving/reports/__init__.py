"""Heat maps, QuPath files and the worklist show a batch to people. Start at `report.py`."""
