"""Split criteria: what a node predicts, its impurity, and the gain of a split.

`summary.py` defines the criteria. `integer_sums.py` summarises a node in exact integers, where the
criterion and the weights allow it. `float_sums.py` summarises any node in floating point, by
filling the statistics of `row_statistics.py`, from which `scores.py` and `medians.py` score the
sides of a split. docs/splitters.md derives the formulas.
"""
