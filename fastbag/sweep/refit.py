"""Fit one candidate for good."""

from typing import Any

from fastbag.sweep.wrappers import Params, configure, find_models, model_params, with_rows_for_model


def refit(
    estimator: Any,
    params: Params,
    X: Any,
    y: Any,
    n_jobs: int | None,
    *,
    fit_params: Params | None = None,
    groups: Any = None,
    out_of_bag: bool = False,
) -> Any:
    """Return a copy with these parameters, fitted as in a sweep. `n_jobs` is for that alone."""
    best = configure(estimator, params)
    own = {prefix + "n_jobs": model.n_jobs for prefix, model in find_models(best).items()}
    changed = model_params(best, n_jobs=n_jobs) if n_jobs else {}
    best.set_params(**changed)
    best.fit(X, y, **with_rows_for_model(best, fit_params or {}, groups, out_of_bag))
    return best.set_params(**{name: own[name] for name in changed})
