"""A forest that tunes itself, against an untuned one. `tuning.py` has the full comparison."""

from benchmarks.tuning import measure
from benchmarks.tuning_peers import DEFAULT, MODELS, SKLEARN, TUNED
from benchmarks.workloads import read_table


def test_a_tuned_forest_is_about_as_good_as_a_default_one_or_better(settings):
    models = {name: MODELS[name] for name in (TUNED, DEFAULT, SKLEARN)}
    errors = measure(*read_table("wine", settings), False, 3, models).loc["error"]
    assert errors[TUNED] < 1.1 * errors[[DEFAULT, SKLEARN]].min()
