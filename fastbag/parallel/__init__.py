"""Spread work over threads, processes or a cluster, and show its progress."""
