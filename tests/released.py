"""What users store, made through documented names alone so that any release can make it.

`python tests/released.py FOLDER`, with a release installed, writes that release's samples.
"""

import hashlib
import json
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from fastbag import BaggingClassifier, BaggingRegressor, SweepCV
from fastbag import RandomForestClassifier as Classifier
from fastbag import RandomForestRegressor as Regressor

ROWS = np.arange(60)
X = pd.DataFrame(
    {
        "x": np.where(ROWS % 7, ROWS * 37 % 60 / 8, np.nan),
        "colour": np.array(["red", "grün", "=1"])[ROWS % 3],
        "day": pd.to_datetime(ROWS * 11 % 30, unit="D"),
        "id": 2**60 + ROWS,
    }
)
Y = ROWS % 3 + ROWS * 37 % 60 / 20
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [2, 3])]


def fitted_models():
    """Return each kind of model that can be pickled, with its X."""
    seeded, colour = {"random_state": 0}, X[["colour"]]
    rich = Regressor(4, max_depth=3, oob_score=True, quantiles=True, **seeded)
    warm = Classifier(2, max_depth=2, stratify=True, warm_start=True, **seeded).fit(X, LABELS)
    tree = DecisionTreeClassifier(max_depth=2, class_weight={"low": 2}, random_state=7)
    bagged = BaggingClassifier(tree, 3, max_features=2, **seeded)
    encoded = BaggingRegressor(make_pipeline(OneHotEncoder(), Ridge()), 2, **seeded)
    poisson = Regressor(3, max_depth=2, criterion="poisson", oob_score=True, **seeded)
    search = SweepCV(
        make_pipeline(Regressor(2, **seeded)), {"randomforestregressor__max_depth": [1, 2]}
    )
    return {
        "rich": (rich.fit(X, Y, 1 + ROWS % 4, groups=ROWS // 2), X),
        "warm": (warm.set_params(n_estimators=3).fit(X, LABELS), X),
        "bagged": (bagged.fit(X, LABELS, inbag=np.tile(ROWS % 3, (3, 1)).T), X),
        "encoded": (encoded.fit(colour, Y), colour),
        "poisson": (poisson.fit(X, Y), X),
        "search": (search.fit(X, Y), X),
        "tree": (rich[1], X),
    }


def stored_objects():
    objects = {name: model for name, (model, _) in fitted_models().items()}
    rich = objects["rich"]
    return {
        "importance": rich.oob_permutation_importance(X, Y),
        **objects,
        "nodes": objects["tree"].tree_,
        "trees": rich.estimators_,
        "unfitted": Regressor(3),
    }


def answers(objects):
    """Return all that some stored objects say, as JSON holds it."""
    found = {"intervals": objects["rich"].predict_interval(X), "leaves": objects["nodes"].apply(X)}
    found["importance"] = objects["importance"].mean
    for number, tree in enumerate(objects["trees"]):
        for name in ("children_left", "feature", "threshold", "value", "impurity"):
            found[f"tree {number} {name}"] = getattr(tree.tree_, name)
    for name, (_, table) in fitted_models().items():
        found[name] = objects[name].predict(table)
        for attribute in ("oob_score_", "oob_prediction_", "classes_"):
            found[f"{name} {attribute}"] = getattr(objects[name], attribute, None)
    return {name: np.asarray(value).tolist() for name, value in found.items()}


def sweeps(folder):
    shapes = {"n_estimators": [1, 3], "max_depth": [2, None], "min_samples_split": [2, 0.2]}
    return [
        SweepCV(Regressor(random_state=0, **params), grid, cv=2, checkpoint=folder).fit(X, Y)
        for params, grid in [
            ({}, {**shapes, "max_features": [1, 2]}),
            ({}, {"n_estimators": [1, 3], "max_depth": [2, None], "ccp_alpha": [0, 0.05]}),
            ({"max_leaf_nodes": 4}, {"n_estimators": [1, 3], "max_depth": [1, None]}),
        ]
    ]


def tree_digests():
    """Return a digest of the trees of each split search and kind of bag, on integer sums."""
    rows = np.arange(3000)
    table = np.column_stack([rows * step % size for step, size in [(7, 3), (11, 40), (13, 2999)]])
    table = np.column_stack([table, np.where(rows % 5, rows * 17 % 101, np.nan)])
    y = table[:, 0] + table[:, 1] / 16 + rows * 29 % 97 / 32
    weights = {"sample_weight": 1 + rows % 11 / 7}
    digests = {}
    for name, model, target, arguments in [
        ("values", Regressor(max_features=2), y, {}),
        ("drawn weights", Regressor(max_samples=0.5), y, weights),
        ("groups", Regressor(max_samples=0.5), y, {"groups": rows // 2}),
        ("whole weights", Regressor(bootstrap=False), y, {"sample_weight": rows % 4}),
        ("leaves", Regressor(max_leaf_nodes=40, ccp_alpha=0.001), y, {}),
        ("two classes", Classifier(min_samples_leaf=3), y > 3, {}),
        ("classes", Classifier(stratify=True), y // 1, {}),
        ("many classes", Classifier(), rows % 300, {}),
        ("some features", BaggingClassifier(max_features=3), y // 1, {}),
    ]:
        model.set_params(n_estimators=2, random_state=1).fit(table, target, **arguments)
        answers = model.predict_proba(table) if is_classifier(model) else model.predict(table)
        parts = [answers, *(tree.tree_.threshold for tree in model)]
        digests[name] = hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]
    return digests


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    scores = [search.cv_results_["mean_test_score"].tolist() for search in sweeps(folder / "fits")]
    joblib.dump(stored_objects(), folder / "models.joblib", compress=9)
    (folder / "model.pickle").write_bytes(pickle.dumps(stored_objects()["warm"]))
    (folder / "answers.json").write_text(json.dumps(answers(stored_objects())))
    (folder / "expected.json").write_text(json.dumps({"scores": scores, "trees": tree_digests()}))
    impurities = [tree.tree_.impurity.tolist() for tree in stored_objects()["warm"]]
    (folder / "impurities.json").write_text(json.dumps(impurities))
