"""Grow the small nodes of a regression tree in batches of eight, with one node in each lane.

Most nodes of a full tree have only a few rows. One at a time, they spend longer on mispredicted
branches and on reductions across lanes than on sums. Eight nodes of one size need neither. The
entry points are in `grow.py`, and docs/growers.md derives the method.
"""
