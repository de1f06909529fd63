"""The keys under which a job reports other figures beside its test scores.

The brackets keep them apart from any scorer's name. Checkpoints store them, so they cannot change.
"""

FLOOR = "(floor)"  # The squared error or Brier score that infinitely many trees would reach.
VARIANCE = "(variance)"  # The variance between the predictions of single trees.
NODES = "(nodes)"  # The number of nodes in all of a candidate's trees.
SCORED_SHARE = "(scored share)"  # Out of bag: the fraction of the rows that have a prediction.
TREES = "(trees)"  # Out of bag: the candidate's number of trees.
OOB_TREES = "(votes)"  # Out of bag: the mean number of trees that left out a row.
DIAGNOSTICS = (FLOOR, VARIANCE, NODES, SCORED_SHARE, TREES, OOB_TREES)

TRAIN = "(train) "  # Prefix of a score on the training rows.
REPLICATE = "(replicate) "  # Prefix of a figure that only serves the standard errors.
CORRECTED = "(corrected) "  # Prefix of a flag: 1 if an out-of-bag score is corrected to all trees.
