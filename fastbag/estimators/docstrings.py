"""Complete numpydoc docstrings from one description of each parameter, so that none is repeated."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Documented = TypeVar("Documented", bound=Callable[..., Any])

# These mean the same everywhere. Their defaults come from the signatures.
_SHARED_PARAMETERS = """\
X : array-like, sparse matrix, data frame or list of dicts of shape (n_samples, n_features)
    The input rows. Columns may hold numbers, text, categories, booleans or times, and cells
    may be missing. After a fit, named columns are matched by name.
y : array-like of shape (n_samples,) or (n_samples, n_outputs)
    The targets: numbers for a regressor, and class labels for a classifier.
sample_weight : array-like of shape (n_samples,)
    Non-negative row weights, whose scale does not matter. When rows are drawn with replacement
    these are the draw probabilities. Otherwise they weight the split criterion.
groups : array-like of shape (n_samples,)
    Labels of related rows, such as one patient's visits. Whole groups are then drawn, so that
    no row is scored out of bag by a member that saw its group.
inbag : array-like of shape (n_samples, n_estimators)
    How many times each member draws each row. It replaces the random draw.
column_groups : dict
    Lists of columns that are shuffled together, by the name of each group, such as
    `{"size": ["height", "weight"]}`. Any other column is shuffled alone.
**params : dict
    Passed to the members' method that this one calls, if metadata routing is enabled.
check_input : bool
    Accepted for compatibility with scikit-learn. The input is always checked.
n_estimators : int
    The number of members: trees in a forest, or clones of the base estimator in bagging.
criterion : str
    The impurity that splits reduce: "squared_error", "absolute_error" or "poisson" for a
    regressor, and "gini", "entropy" or "log_loss" for a classifier.
max_depth : int or None
    The maximum depth of a tree. With None, nodes are split until they are pure or too small.
min_samples_split : int or float
    The fewest distinct rows that a node needs in order to be split. A float is a fraction of
    all rows, rounded up.
min_samples_leaf : int or float
    The fewest distinct rows in a leaf. A float is a fraction of all rows, rounded up.
min_weight_fraction_leaf : float
    The smallest fraction of a tree's total weight that a leaf may hold, from 0 to 0.5.
max_features : {"sqrt", "log2"}, int, float or None
    How many randomly chosen features each node tries. A float is a fraction of the features,
    and None means all of them. Features that are constant in a node do not count.
max_leaf_nodes : int or None
    Grow each tree best first, up to this many leaves. None sets no limit.
min_impurity_decrease : float
    Split a node only if that reduces the impurity, weighted by the node's share of the tree's
    weight, by at least this much.
ccp_alpha : float
    The cost of each leaf in minimal cost-complexity pruning. Zero prunes nothing.
monotonic_cst : array-like of shape (n_features,), dict or None
    For each feature, 1 if predictions may only increase with it, -1 if they may only decrease,
    and 0 for no constraint. A dict gives them by column name, and may leave out the zeros. It
    needs one output and at most two classes.
categorical_features : array-like of bool, int or str, "from_dtype" or None
    The columns to split on sets of levels, in place of thresholds: a mask, positions or names.
    "from_dtype" takes the columns of categories and of text. It cannot go with sparse X, a warm
    start or `criterion="absolute_error"`. docs/set-splits.md explains when it helps.
threshold : float, str or None
    With two classes, `predict` gives the second wherever its probability is at least this. A
    scorer's name, such as "f1", has it chosen on rows that the members did not see. None
    predicts the most probable class. A number or None also applies to a model that is fitted.
bootstrap : bool
    Whether each member's rows are drawn with replacement.
bootstrap_features : bool
    Whether each member's features are drawn with replacement.
max_samples : int, float or None
    How many rows, or groups, each member draws. A float is a fraction of them, and None means
    as many as there are. A random forest takes it only with `bootstrap=True`.
stratify : bool or "balanced"
    True keeps the class proportions in every bag. "balanced" draws from each class as many
    rows as the rarest class has.
class_weight : {"balanced", "balanced_subsample"}, dict, list of dicts or None
    A weight for each class label, which multiplies `sample_weight`. "balanced" gives the
    classes equal total weight, and "balanced_subsample" does so within each bag.
oob_score : bool, str or callable
    Whether to score the model on out-of-bag rows, by R² or accuracy. A scorer, a scorer's name
    or a function of the true and the predicted values scores by that instead.
quantiles : bool
    Whether to keep the training targets in the leaves, which `predict_quantiles` and
    `predict_interval` need.
shrinkage : float
    The strength of hierarchical shrinkage (Agarwal et al., 2022), which pulls each node's
    prediction towards its parent's. The step is halved where the parent has this many rows.
derive : {"calendar", "target_means", "differences"}, a tuple of them, or None
    Derived columns to add: the time of day, week and year for each time column, cross-fitted
    means of the target for each text column, or differences of correlated numeric columns.
warm_start : bool
    Whether `fit` keeps the members that exist, and adds more up to `n_estimators`.
n_jobs : int or None
    The number of threads. None means all cores. The result does not depend on it.
random_state : int, RandomState or None
    The seed of all random choices. It gives other trees than the same seed in scikit-learn.
verbose : int
    If it is positive, long operations show a progress bar on a terminal."""

_SEE_ALSO = """\
predict_interval : Prediction intervals with calibrated coverage.
predict_quantiles : Any quantiles of the target.
apply : The leaf that each row reaches in each tree.
decision_path : The nodes that each row passes through.
staged_predict : The predictions of the first 1, 2, ... members.
staged_predict_proba : The probabilities of the first 1, 2, ... members.
evaluate : A report on how the model does on new rows.
predict_standard_error : How much each prediction would vary over training sets.
error_curve : The error against the number of members.
shap_values : Each column's exact contribution to each prediction.
explain : The same, for the plots of the shap package.
permutation_importance : Importances with standard errors, on new rows.
oob_permutation_importance : The same on the training rows, out of bag.
partial_dependence : The mean prediction against the values of one or two columns.
encode : X as the numbers that the trees split.
save : Write a file that `fastbag.load` reads without pickle.
to_onnx : Export the model to ONNX.
to_sklearn : Convert the model to a scikit-learn forest.
to_shap : Convert the model for `shap.TreeExplainer`."""

_NOTES = """\
X may be a raw pandas, Polars or Arrow frame. A level that was not seen in training counts as
missing. Splits are exact, on float64 values. docs/migration.md lists every difference from
scikit-learn."""


def _entries(section: str) -> dict[str, tuple[str, str]]:
    """Return the first line and the indented description of each parameter in a section."""
    entries = re.findall(r"^(\**(\w+) : .*)((?:\n .*)+)", section, re.MULTILINE)
    return {name: (first_line, description) for first_line, name, description in entries}


_SHARED_ENTRIES = _entries(_SHARED_PARAMETERS)


def with_parameters(documented: Documented) -> Documented:
    """Give a function's or a class's docstring an entry for each parameter in its signature.

    The entries that it has take precedence over the shared ones. An estimator class also gets a
    list of its fitted attributes, and of the methods that fastbag adds.
    """
    summary, *parts = re.split(r"\n\n(\w+)\n-+\n", inspect.cleandoc(documented.__doc__ or ""))
    sections = {"Parameters": ""} | dict(zip(parts[::2], parts[1::2], strict=True))
    known, entries = _SHARED_ENTRIES | _entries(sections["Parameters"]), []
    for name, parameter in inspect.signature(documented).parameters.items():
        if name in known:
            first_line, description = known[name]
            if parameter.default is not parameter.empty:
                first_line += f", default={parameter.default!r}"
            entries.append(first_line + description)
    sections["Parameters"] = "\n".join(entries)
    if isinstance(documented, type):
        methods = [m for m in _SEE_ALSO.splitlines() if hasattr(documented, m.split()[0])]
        sections["Attributes"] = "\n".join(
            f"{name}\n{textwrap.indent(inspect.getdoc(member) or '', '    ')}"
            for name, member in inspect.getmembers(documented)
            if isinstance(member, property) and name.endswith("_") and not name.startswith("_")
        )
        sections |= {"See Also": "\n".join(methods), "Notes": _NOTES}
    headed = (f"{heading}\n{'-' * len(heading)}\n{text}" for heading, text in sections.items())
    documented.__doc__ = "\n\n".join([summary, *headed])
    return documented
