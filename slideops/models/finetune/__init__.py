"""These are the papers' methods, which train a ResNet on pixels. Start at `trainer.py`."""
