"""Splitters, which find the best split of one node. docs/splitters.md derives their methods.

`interface.py` defines the `Splitter` protocol and chooses one of the five splitters for a fit. They
are in `integer/`, `floating/` and `sparse/`, and share the other modules in this folder.
"""
