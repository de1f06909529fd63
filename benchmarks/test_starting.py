"""Whole processes, on the working tree. `starting.py` times them after an install."""

from benchmarks.report import ROOT
from benchmarks.starting import COMPARISONS, time_comparisons


def test_every_comparison_runs(tmp_path):
    assert time_comparisons(ROOT, tmp_path, rounds=1).keys() == COMPARISONS.keys()
