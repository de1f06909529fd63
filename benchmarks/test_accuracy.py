"""Raw frames against scikit-learn with an encoder, and the bias of out-of-bag figures."""

import dataclasses

import numpy as np
import pytest

from benchmarks.libraries import Contender
from benchmarks.workloads import WORKLOADS, read_table
from fastbag import RandomForestClassifier, RandomForestRegressor

SEEDS = 5


@pytest.mark.parametrize("name", ["adult", "diamonds", "california", "flights"])
def test_a_raw_frame_scores_like_an_encoded_one(load, settings, name):
    load(name)
    X, y = (part[:40_000] for part in read_table(name, settings))
    workload = dataclasses.replace(WORKLOADS[name], trees=30)
    kind = RandomForestClassifier if workload.classifies else RandomForestRegressor
    errors = []
    for seed in range(SEEDS):
        test = np.random.default_rng(seed).random(len(y)) < 0.3
        model = kind(30, oob_score=True, random_state=seed).fit(X[~test], y[~test])
        theirs = Contender("scikit-learn", workload).fit(X[~test], y[~test]).error(X[test], y[test])
        errors.append([model.error_curve(X[test], y[test])[-1], theirs, model.oob_error_curve_[-1]])
    ours, theirs, out_of_bag = np.transpose(errors)
    print(name, "ours, scikit-learn's and out-of-bag error:", np.mean(errors, axis=0))
    differences = ours - theirs
    assert differences.mean() < 3 * differences.std(ddof=1) / np.sqrt(SEEDS)
    # Each row has a third of the trees out of bag, which adds about 2/30 of one tree's variance.
    assert out_of_bag.mean() == pytest.approx(ours.mean(), rel=0.15)
