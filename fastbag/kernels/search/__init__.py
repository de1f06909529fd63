"""Find the best cut of one node. `methods.py` is the way in."""
