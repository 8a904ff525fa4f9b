"""Each Prefect flow has a file, and reads as the list of its steps. Start at `retraining.py`."""
