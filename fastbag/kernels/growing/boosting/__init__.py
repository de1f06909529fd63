"""Gradient boosting (Friedman, 2001) with exact trees, which are found through histograms.

A boosted tree is shallow, so nearly all its time goes to large nodes. As in LightGBM (Ke et al.,
2017), each feature is binned once, and a node's histogram is its parent's minus its sibling's.
Unlike there, the thresholds inside a bin are not lost. A bound on their gain rules out nearly all
bins, and the rows of the others are scanned in order.

`rounds.py` has the loop over rounds, `grow.py` grows one tree, `histograms.py` sums a node's rows
by bin, and `search.py` finds its best split. `sets.py` orders the levels of categorical features.
"""
