"""Time and memory at ten times the size. `growth.py` has the operations, and writes the table."""

import pytest

from benchmarks.growth import DIMENSIONS, MOST_GROWTH, growth


@pytest.mark.parametrize("dimension", DIMENSIONS)
def test_no_operation_grows_faster_than_its_job(settings, dimension):
    if settings.scale < 1:  # Only to see that it runs, since such sizes say nothing of growth.
        assert len(growth(dimension, settings.scale, rounds=0)) > 20
    else:
        assert {t: r for t, r in growth(dimension).items() if max(r) > MOST_GROWTH} == {}
