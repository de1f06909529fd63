"""Fit one candidate for good."""

from typing import Any

from fastbag.sweep.plan import Params, configure, fit_step, split_pipeline


def refit(estimator: Any, params: Params, X: Any, y: Any, n_jobs: int | None, **by_row: Any) -> Any:
    """Return a fitted copy with these parameters. `n_jobs` holds for this fit alone."""
    best = configure(estimator, params)
    steps, model, _ = split_pipeline(best)
    for step in steps:
        X = fit_step(step, X, y)
    own_jobs = model.n_jobs
    model.set_params(n_jobs=n_jobs or own_jobs).fit(X, y, **by_row)
    model.set_params(n_jobs=own_jobs)
    return best
