"""Find the best cut of one node from whole sums. `whole.py` is the way in."""
