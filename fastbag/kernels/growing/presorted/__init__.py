"""Grow regression subtrees from presorted lists, as docs/growers.md derives.

The entry point is `grow_subtree` in `subtree.py`. The trees are those of the general grower.
"""
