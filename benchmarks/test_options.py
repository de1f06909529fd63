"""Every option of the trees, and sparse data, against scikit-learn."""

import numpy as np
import pytest

from benchmarks.libraries import Contender
from benchmarks.options import OPTIONS


@pytest.mark.parametrize("library", ["fastbag", "scikit-learn"])
@pytest.mark.parametrize("name", OPTIONS)
def test_fit(benchmark, timed, load, name, library):
    if library != "fastbag" and name.startswith("zeros_rare"):
        pytest.skip("scikit-learn takes many minutes")
    data, model = load(name, library), Contender(library, OPTIONS[name])
    slow = library != "fastbag" and name.endswith("rare_values")
    timed(f"fit {name}", library, lambda: model.fit(data.X, data.y), rounds=1 if slow else 3)
    error = benchmark.extra_info["error"] = model.error(data.X_test, data.y_test)
    assert np.isfinite(error)
    assert library != "fastbag" or model.model.engine_ == "compiled"


@pytest.mark.parametrize("library", ["fastbag", "scikit-learn"])
@pytest.mark.parametrize("name", ["sparse_rare_classes", "sparse_binary_classes"])
def test_predict(timed, load, name, library):
    data = load(name, library)
    model = Contender(library, OPTIONS[name]).fit(data.X, data.y)
    found = timed(f"predict {name}", library, lambda: model.predict(data.X), rounds=9)
    assert np.mean(found == data.y) > 0.9
