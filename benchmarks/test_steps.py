"""The steps that `benchmarks.compare` watches, and columns that slow careless sorts."""

import statistics
import timeit

import numpy as np
import pytest

from benchmarks.measuring import call_and_error
from benchmarks.steps import STEPS, forest


@pytest.mark.parametrize("name", STEPS)
def test_step(timed, settings, name):
    call, error = call_and_error(STEPS[name](settings))
    result = timed(f"step {name}", "fastbag", call, rounds=7)
    assert result is not None
    assert error is None or 0 <= error(result) < np.inf


COLUMNS = {
    "three values": lambda x: np.floor(x * 3),
    "sorted": np.sort,
    "reversed": lambda x: np.sort(x)[::-1],
    "ascending then descending": lambda x: np.append(np.sort(x[::2]), np.sort(x[1::2])[::-1]),
    "equal in the first 40 bits": lambda x: 1 + x * 2.0**-30,
}


@pytest.mark.parametrize("name", COLUMNS)
def test_an_awkward_column_takes_at_most_three_times_a_random_one(benchmark, timed, settings, name):
    x, y = np.random.default_rng(0).random((2, settings.rows(200_000)))
    model, column = forest(4, max_depth=8), COLUMNS[name](x)[:, None]
    assert len(timed(f"column {name}", "fastbag", lambda: model.fit(column, y))) == 4
    if benchmark.enabled:
        usual = statistics.median(timeit.repeat(lambda: model.fit(x[:, None], y), number=1))
        benchmark.extra_info["against_random"] = benchmark.stats["median"] / usual
        assert benchmark.extra_info["against_random"] < 3
