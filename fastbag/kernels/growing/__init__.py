"""Grow complete trees, node by node. The entry point is `grow_trees` in `trees.py`."""
