"""`n_seeds` gives the scores of separate sweeps with consecutive seeds."""

import numpy as np
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import Pipeline

from fastbag import RandomForestRegressor, SweepCV


def test_a_forest_among_a_pipelines_steps_is_reseeded_too(friedman):
    def search(seed, n_seeds):
        selector = RandomForestRegressor(1, max_features=1, max_depth=2, random_state=seed)
        model = RandomForestRegressor(3, random_state=seed)
        pipeline = Pipeline([("select", SelectFromModel(selector)), ("model", model)])
        grid = {"model__max_depth": [2, 4]}
        return SweepCV(pipeline, grid, cv=2, n_seeds=n_seeds).fit(*friedman).cv_results_

    together = search(0, n_seeds=3)
    for seed in range(3):
        alone = search(seed, n_seeds=1)["mean_test_score"]
        np.testing.assert_allclose(together[f"seed{seed}_test_score"], alone)
