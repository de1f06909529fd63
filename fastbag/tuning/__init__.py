"""Choose a forest's hyperparameters by successive halving over the number of trees.

`tuner.py` is the entry point, and docs/tuning.md describes the method. Throughout the package:

- A *candidate* is a combination of hyperparameters that needs trees of its own.
- A *finalist* is a candidate together with a shrinkage and a calibration, which need no new trees.
  It may also be a *blend*: a weighted mean of that forest and of bagged boosting.
- The *default forest* is the random forest with default parameters, which is the one to beat.
- `mask` selects the validation rows that have enough tree predictions to be scored.
- `means` are predictions for those rows, of shape (n_values, n_rows), in the standard units of
  `ValidationSet`. They may have a leading axis for the strengths of shrinkage.
"""
