"""Trained models are packaged, promoted and put to work. Start at `registered_model.py`."""
