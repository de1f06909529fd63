"""The comparison of SweepCV with GridSearchCV."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

from fastbag import SweepCV


def assert_same_search(estimator, grid, X, y, fits, metadata=None, **settings):
    """Check that SweepCV gives GridSearchCV's results from `fits` fits, and return the sweep."""
    settings = {"cv": 3, "error_score": "raise", **settings}
    ours = SweepCV(estimator, grid, **settings).fit(X, y, **metadata or {})
    theirs = GridSearchCV(estimator, grid, **settings).fit(X, y, **metadata or {})
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for name, expected in theirs.cv_results_.items():
        if "_test_" in name and "rank" not in name:
            assert_allclose(ours.cv_results_[name], expected, atol=1e-10, rtol=0, err_msg=name)
        elif name.startswith("param_"):
            assert ours.cv_results_[name].tolist() == expected.tolist()
    assert ours.n_fits_ == fits
    if settings.get("refit", True):
        assert ours.best_params_ == theirs.best_params_
        assert ours.best_score_ == pytest.approx(theirs.best_score_)
        assert_array_equal(ours.predict(X), theirs.predict(X))
        assert ours.score(X, y) == theirs.score(X, y)
    return ours
