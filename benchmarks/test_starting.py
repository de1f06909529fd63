"""Whole processes, on the working tree. `starting.py` times them after an install."""

from benchmarks.report import ROOT
from benchmarks.starting import CONTESTS, time_contests


def test_every_contest_runs(tmp_path):
    assert time_contests(ROOT, tmp_path, rounds=1).keys() == CONTESTS.keys()
