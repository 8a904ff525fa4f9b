"""A recipe names a method, which trains a model for a target. Start at `recipes.yaml` and `method.py`."""
