"""The splitter for dense X and exact integer sums. The entry point is `splitter.py`."""
