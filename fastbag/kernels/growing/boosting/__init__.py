"""Gradient boosting (Friedman, 2001) with exact trees, from rows that are sorted only once.

A boosted tree is shallow, so nearly all its time goes to large nodes, in which the forests' growers
would sort or bin the same rows again in every round. Here each node has a *sorted list* of its rows
for each feature, and a stable partition of that list gives the children's (Mehta et al., 1996).

`rounds.py` has the loop over rounds, `grow.py` grows one tree, and `search.py` scans one list.
"""
