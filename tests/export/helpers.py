"""Run exported models in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier

from tests.helpers import answers


def run(exported, X):
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    if isinstance(X, np.ndarray):
        return session.run(None, {"X": X})
    feeds = {}
    for given_input in session.get_inputs():
        column = X[given_input.name]
        if given_input.type == "tensor(string)":
            cells = column.astype(object).fillna("").to_numpy()
        elif column.dtype.kind in "mM":
            cells = column.dt.as_unit("ns").to_numpy().view(np.int64)
        else:
            cells = column.to_numpy(np.int64 if given_input.type == "tensor(int64)" else float)
        feeds[given_input.name] = cells[:, None]
    return session.run(None, feeds)


def assert_same_answers(model, X):
    prediction, *others = run(model.to_onnx(), X)
    expected = answers(model, X)
    found = others[0] if is_classifier(model) else prediction.reshape(expected.shape)
    assert_allclose(found, expected, rtol=0, atol=1e-12 * np.abs(expected).max())
    assert prediction.shape == model.predict(X).shape
    if is_classifier(model):
        assert_array_equal(prediction, model.predict(X))
