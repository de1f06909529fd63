"""Each library behind one interface, with the same trees, depth, leaves, features and threads.

Those in `AT_DEFAULTS` have only the threads in common.
"""

import copy
import importlib
import math
import os
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.workloads import Workload

THREADS = 2

# The name of each library's distribution, and of its module.
LIBRARIES = {
    "fastbag": "fastbag",
    "scikit-learn": "sklearn.ensemble",
    "scikit-learn-intelex": "sklearnex.ensemble",
    "ydf": "ydf",
    "fastforest": "fastforest",
    "snapml": "snapml",
    "lightgbm": "lightgbm",
    "xgboost": "xgboost",
    "onnxruntime": "benchmarks.onnx_peer",  # It only predicts, with scikit-learn's forest.
}
PEERS = list(LIBRARIES)[2:]
_DEFAULTS = " defaults"
# The defaults of scikit-learn-intelex and Snap ML grow scikit-learn's trees, and LightGBM has no
# defaults for a forest.
AT_DEFAULTS = [name + _DEFAULTS for name in ("ydf", "fastforest", "xgboost")]
# Given NaN, the first silently runs scikit-learn, and the last may abort the process.
_REFUSE_NAN = ("scikit-learn-intelex", "fastforest", "snapml")


def unsuitable(library: str, workload: Workload) -> str | None:
    """Return why a library cannot run a workload, if it cannot."""
    if library in ("lightgbm", "xgboost") and workload.depth is None:
        return "is compared at limited depth only"
    if library in ("fastforest", *AT_DEFAULTS) and workload.depth is not None:
        return "takes no depth limit"
    os.environ.setdefault("RAYON_NUM_THREADS", str(THREADS))  # fastforest's only thread setting.
    try:
        importlib.import_module(LIBRARIES[library.removesuffix(_DEFAULTS)])
    except ImportError as error:
        return f"does not import: {error}"
    return None


class Contender:
    """A library's forest, with the encoding that it needs inside `fit` and `predict`."""

    def __init__(self, library: str, workload: Workload, threads: int = THREADS) -> None:
        self.library, self.at_defaults = library.removesuffix(_DEFAULTS), library in AT_DEFAULTS
        self.workload, self.threads = workload, threads
        self.module = importlib.import_module(LIBRARIES[self.library])

    def in_onnx(self, X: Any) -> "Contender":
        """Return a fitted scikit-learn forest in ONNX Runtime, for rows such as these."""
        converted, peer = copy.copy(self), importlib.import_module(LIBRARIES["onnxruntime"])
        converted.model = peer.OnnxForest(self.model, self.threads, np.isnan(self._encode(X)).any())
        return converted

    def fit(self, X: Any, y: Any) -> "Contender":
        if self.library != "fastbag" and isinstance(X, pd.DataFrame):
            self.text = X.columns.difference(X.select_dtypes("number").columns)
            self.encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
            if len(self.text):
                self.encoder.fit(X[self.text])
        if self.library != "fastbag" and self.workload.classifies:
            self.labels, y = np.unique(y, return_inverse=True)
        X = self._encode(X)
        if self.library == "ydf":
            self.model = self._ydf_learner(X.shape[1]).train({**_columns(X), "y": y})
        elif self.workload.weighted:
            weights = np.random.default_rng(0).lognormal(size=len(y))
            self.model = self._estimator(*X.shape).fit(X, y, sample_weight=weights)
        else:
            self.model = self._estimator(*X.shape).fit(X, y)
        if self.library == "scikit-learn-intelex" and not hasattr(self.model, "_onedal_estimator"):
            raise RuntimeError("scikit-learn-intelex fell back to scikit-learn")
        return self

    def predict(self, X: Any) -> Any:
        X = self._encode(X)
        if self.library != "ydf":
            found = self.model.predict(X)
        else:
            found = self.model.predict(_columns(X), num_threads=self.threads)
            if self.workload.classifies:
                indices = found.argmax(axis=1) if found.ndim == 2 else (found > 0.5).astype(int)
                found = np.array(self.model.label_classes(), int)[indices]
        return self.labels[found] if hasattr(self, "labels") else found

    def predict_proba(self, X: Any) -> Any:
        if self.library == "ydf":
            return self.model.predict(_columns(self._encode(X)), num_threads=self.threads)
        return self.model.predict_proba(self._encode(X))

    def error(self, X: Any, y: Any) -> float:
        """The error rate, or the mean squared error."""
        found = self.predict(X)
        return float(np.mean(found != y if self.workload.classifies else (found - y) ** 2))

    def _encode(self, X: Any) -> Any:
        if hasattr(self, "encoder"):
            parts = [X.drop(columns=self.text)]
            parts += [self.encoder.transform(X[self.text])] if len(self.text) else []
            X = np.hstack(parts, dtype=np.float32)
        refused = self.library in _REFUSE_NAN and np.isnan(X.min())
        return np.nan_to_num(X, nan=-1e6) if refused else X

    def _tried(self, n_features: int) -> int:
        return math.isqrt(n_features) if self.workload.classifies else n_features

    def _estimator(self, n_rows: int, n_features: int) -> Any:
        work = self.workload
        shared = {
            "n_estimators": work.trees,
            "max_depth": work.depth,
            "n_jobs": self.threads,
            "random_state": 0,
        }
        # The boosting libraries draw without replacement, so they get a bootstrap's distinct share.
        if self.library == "lightgbm":
            return self.module.LGBMRegressor(
                boosting_type="rf", subsample=0.632, subsample_freq=1, num_leaves=2**work.depth,
                min_child_samples=1, verbose=-1, **shared,
            )  # fmt: skip
        if self.library == "xgboost" and self.at_defaults:
            kind = self.module.XGBRFClassifier if work.classifies else self.module.XGBRFRegressor
            return kind(n_jobs=self.threads)
        if self.library == "xgboost":
            return self.module.XGBRFRegressor(subsample=0.632, colsample_bynode=1, **shared)
        if self.library == "fastforest":
            kind = self.module.FastForestClassifier if work.classifies else self.module.FastForest
            if self.at_defaults:
                return kind(seed=0)
            return kind(
                n_trees=work.trees, min_node_size=2, bootstrap_fraction=1.0, bootstrap_max=None,
                replacement=True, max_node_samples=n_rows, seed=0,
                max_features=self._tried(n_features) / n_features,
            )  # fmt: skip
        if self.library == "snapml":  # Its histograms are faster for shallow trees only.
            shared |= {"max_features": self._tried(n_features), "use_histograms": bool(work.depth)}
        name = work.family + ("Classifier" if work.classifies else "Regressor")
        return getattr(self.module, name)(**shared, **work.params)

    def _ydf_learner(self, n_features: int) -> Any:
        ydf, work = self.module, self.workload
        ydf.verbose(0)
        task = ydf.Task.CLASSIFICATION if work.classifies else ydf.Task.REGRESSION
        if self.at_defaults:
            return ydf.RandomForestLearner(label="y", task=task, num_threads=self.threads)
        return ydf.RandomForestLearner(
            label="y",
            task=task,
            num_trees=work.trees,
            max_depth=-1 if work.depth is None else work.depth + 1,  # The root is a level.
            min_examples=1,
            num_candidate_attributes=self._tried(n_features),
            compute_oob_performances=False,
            winner_take_all=False,
            num_threads=self.threads,
        )


def _columns(X: Any) -> dict[str, Any]:
    return {f"x{position}": column for position, column in enumerate(X.T)}
