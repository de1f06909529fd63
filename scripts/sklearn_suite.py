"""Run scikit-learn's own bagging and forest tests, where they are installed, on fastbag's classes.

It exits non-zero unless each failure is listed below, and 95% of the public cases pass.
Arguments go to pytest.
"""

import functools
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import pytest
import sklearn
from sklearn import ensemble

import fastbag

FILES = (
    "ensemble/tests/test_bagging.py",
    "ensemble/tests/test_forest.py",
    "tree/tests/test_monotonic_tree.py",
)
SWAPPED = (
    "BaggingClassifier",
    "BaggingRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
)

PRIVATE = {
    "test_class_weights_forest",
    "test_forest_multioutput_integral_regression_target",
    "test_max_samples_consistency",
    "test_max_samples_geq_one",
    "test_oob_not_computed_twice",
    "test_validate_y_class_weight",
}
# Tests of categories read these too. Such a test counts as private only if it fails on one.
PRIVATE_ATTRIBUTES = re.compile(r"AttributeError: .*'_(categorical_encoder|preprocessor)'")

# Each names a row of the table in docs/migration.md.
DIFFERENCES = {
    "test_class_weight_errors": "warm start",
    "test_classifier_error_oob_score_multiclass_multioutput": "out-of-bag scores",
    "test_draw_indices_using_sample_weight": "max_samples",
    "test_forest_classifier_oob": "seeds",
    "test_distribution": "estimators_",
    "test_max_samples_bootstrap": "max_samples",
    "test_invalid_sample_weight_max_samples_bootstrap_combinations": "max_samples",
    "test_warm_start_with_oob_score_fails": "warm start",
    "test_warning_bootstrap_sample_weight": "sample_weight",
    "test_extratrees_high_cardinality_categorical": "categorical_features",
}
PRIVATE_FAILURE = "failed: private internals"
MIN_PASSING = 0.95  # Of the cases that use no private name.


class OutcomeCounter:
    """A pytest plugin that sorts the cases that use a swapped class by how they end."""

    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.unexplained: list[str] = []
        self.used = False

    def swap(self, name: str) -> None:
        ours = getattr(fastbag, name)
        fit = ours.fit

        @functools.wraps(fit)
        def noting_use(*arguments: Any, **keywords: Any) -> Any:
            self.used = True
            return fit(*arguments, **keywords)

        ours.fit = noting_use
        setattr(ensemble, name, ours)

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if "RandomTreesEmbedding" not in item.name]

    def pytest_runtest_setup(self) -> None:
        self.used = False

    def pytest_runtest_logreport(self, report: Any) -> None:
        test = report.nodeid.split("::")[-1].split("[")[0]
        if report.failed and (test in PRIVATE or PRIVATE_ATTRIBUTES.search(report.longreprtext)):
            self.outcomes[PRIVATE_FAILURE] += 1
        elif report.failed and test in DIFFERENCES:
            self.outcomes[f"failed: {DIFFERENCES[test]}"] += 1
        elif report.failed:
            self.unexplained.append(report.nodeid)
        elif report.passed and report.when == "call" and self.used:
            self.outcomes["passed"] += 1


def main() -> int:
    counter = OutcomeCounter()
    for name in SWAPPED:
        counter.swap(name)
    files = [str(Path(sklearn.__file__).parent / name) for name in FILES]
    with tempfile.NamedTemporaryFile(suffix=".ini") as no_settings:
        options = ["-q", "--tb=no", "-p", "no:cacheprovider", "-c", no_settings.name, *sys.argv[1:]]
        pytest.main([*files, *options], plugins=[counter])
    print()
    for outcome, count in sorted(counter.outcomes.items()):
        print(f"{count:4} {outcome}")
    for test in counter.unexplained:
        print(f"unexplained failure: {test}")
    n_public = counter.outcomes.total() - counter.outcomes[PRIVATE_FAILURE]
    share = counter.outcomes["passed"] / max(n_public + len(counter.unexplained), 1)
    print(f"{share:.1%} of the public cases pass, with scikit-learn {sklearn.__version__}.")
    return 1 if counter.unexplained or share < MIN_PASSING else 0


if __name__ == "__main__":
    sys.exit(main())
