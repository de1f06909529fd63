"""Grid search that scores many candidates from each fit.

Forests are nested: the first k trees of a forest are the forest with `n_estimators=k`, and a tree
truncated at depth d is the tree that `max_depth=d` would grow. The package uses these terms.

- A *candidate* is one point of the grid, as in scikit-learn.
- A *nested parameter* is one whose stricter values can be extracted from a fit with a looser
  value: `n_estimators`, and the tree parameters in `model.transforms.TRANSFORMS`.
- A *candidate group* holds the candidates that differ only in nested parameters. One *shared fit*
  serves them all.
- A *job* fits and scores one candidate group, on one split and with one seed.
- A *model* is a fastbag estimator. It is *bare* if it is not inside a *wrapper*, such as a
  pipeline.

`search.py` plans the jobs, and `runner.py` looks them up in any checkpoint. `execution.py` runs the
rest, each by `fast_path.py` or `general_path.py`, and `results.py` gathers their outcomes into
`cv_results_`.
"""
