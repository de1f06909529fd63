"""What a node predicts and what a cut gains.

`whole.py` summarises a node in whole numbers, where it can be done. `real.py` does so for any
criterion and weights, in a ledger whose sides `scores.py` and `medians.py` score.
"""
