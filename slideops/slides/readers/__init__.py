"""Each format has a reader. `base.py` says what one offers, and `opening.py` chooses among them."""
