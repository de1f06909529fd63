"""Grow whole trees, node by node. `grow.py` is the way in."""
