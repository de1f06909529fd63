"""The progress bar of a fit."""

from fastbag import RandomForestRegressor


def test_verbose_shows_a_progress_bar(friedman, capsys):
    RandomForestRegressor(7, verbose=1).fit(*friedman)
    assert "7/7" in capsys.readouterr().err
