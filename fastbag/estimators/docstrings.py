"""The part of `help()` that the estimators share: what fastbag adds to scikit-learn."""

import inspect
from typing import TypeVar

Class = TypeVar("Class", bound=type)

_PARAMETERS = {
    "stratify": """bool or "balanced", default=False
    Keep the class shares in every bag, or draw from each class as many rows as the rarest has.""",
    "quantiles": """bool, default=False
    Keep the training targets, for `predict_quantiles` and `predict_interval`.""",
    "shrinkage": """float, default=0.0
    Pull each node's prediction towards its parent's, by half where the parent has this many
    rows.""",
    "derive": """{"calendar", "target_means"} or a tuple of them, optional
    Add the time of day, of week and of year for each time column, or cross-fitted means of the
    target for each text column.""",
    "n_jobs": """int, optional
    Threads; all cores by default. The result does not depend on it.""",
}
_MEMBERS = {
    ("predict_interval", "predict_quantiles"): "Calibrated bounds, and any quantile.",
    ("staged_predict", "staged_predict_proba"): "The answers of the first 1, 2, ... members.",
    ("error_curve", "oob_error_curve_"): "The error against the number of members, in one pass.",
    ("shap_values", "expected_value_", "explain"): "Each column's exact part in a prediction.",
    ("oob_permutation_importance",): "Importances with standard errors, which ids cannot fool.",
    ("encode", "encoded_names_"): "The numbers that the trees split.",
    ("save",): "Write a file that `fastbag.load` reads without pickle.",
    ("to_onnx", "to_sklearn", "to_shap"): "The model for other tools.",
    ("engine_",): 'What fitted the members: "compiled" or "scikit-learn".',
}
_NOTES = """Notes
-----
X may be a raw pandas, Polars or Arrow frame, or a list of dicts, with text, categories, times
and missing cells. Columns are matched by name, and new levels count as missing. `fit` takes
`groups` of related rows, and then draws whole groups.

Splits are exact, on float64 values. A seed gives the same bits for any `n_jobs`, but other trees
than scikit-learn's. docs/migration.md lists every difference."""


def described(estimator: Class) -> Class:
    """Complete a class's docstring with the parameters and members that it has.

    A Parameters section of its own must come last.
    """
    own, names = inspect.cleandoc(estimator.__doc__ or ""), inspect.signature(estimator).parameters
    heading = "" if "\nParameters\n" in own else "\n\nParameters\n----------"
    lines = [own + heading, *(f"{n} : {text}" for n, text in _PARAMETERS.items() if n in names)]
    lines.append("\nSee Also\n--------")
    for group, meaning in _MEMBERS.items():
        if present := [name for name in group if hasattr(estimator, name)]:
            lines.append(f"{', '.join(present)}\n    {meaning}")
    estimator.__doc__ = "\n".join([*lines, "", _NOTES])
    return estimator
