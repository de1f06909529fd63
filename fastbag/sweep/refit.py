"""Fit one candidate on its own, as a sweep does with the best candidate at the end."""

from typing import Any

from fastbag.data.arrays import RawX
from fastbag.sweep.wrappers import Params, configure, override_n_jobs, route_to_model


def refit(
    estimator: Any,
    params: Params,
    X: RawX,
    y: Any,
    n_jobs: int | None,
    *,
    fit_params: Params | None = None,
    groups: Any = None,
    out_of_bag: bool = False,
) -> Any:
    """Return a copy of the estimator with these parameters, fitted as in a sweep.

    `n_jobs` applies to this fit only. The models in the result keep their original values.
    """
    fitted = configure(estimator, params)
    original_n_jobs = override_n_jobs(fitted, n_jobs)
    fitted.fit(X, y, **route_to_model(fitted, fit_params or {}, groups, out_of_bag))
    return fitted.set_params(**original_n_jobs)
