"""A target is a kind of label. `target.py` says what each must do, and lists them."""
