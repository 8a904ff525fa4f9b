"""Heads learn from stored features. `params.py` lists them, and `trainer.py` trains any of them."""
