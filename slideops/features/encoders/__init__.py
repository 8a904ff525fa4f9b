"""An encoder turns a cell's pixels into a vector. `encoder.py` lists the kinds, and `runner.py` runs them."""
