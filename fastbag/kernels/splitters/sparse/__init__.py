"""The splitters for sparse X, which read only its non-zero *entries*.

The zeros of a feature are treated as one item, whose sums are the node's minus the entries'.
XGBoost's sparsity-aware split finding (Chen and Guestrin, 2016) rests on the same idea.
"""
