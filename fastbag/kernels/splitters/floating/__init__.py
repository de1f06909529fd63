"""The splitters for dense X and floating-point sums, which serve any criterion and weights.

`splitter.py` finds best splits, and `random_splitter.py` random ones.
"""
