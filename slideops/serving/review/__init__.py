"""A pathologist checks calls at full magnification, and corrects them. Start at `server.py`."""
