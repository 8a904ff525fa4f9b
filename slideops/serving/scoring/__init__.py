"""Batches of slides are scored, from a folder, S3 or an inbox. Start at `batch.py`."""
