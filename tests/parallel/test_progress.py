"""The progress bar of a fit."""

from fastbag import RandomForestRegressor


def test_verbose_shows_a_progress_bar(friedman, capsys, terminal):
    RandomForestRegressor(7, verbose=1).fit(*friedman)
    assert "7/7" in capsys.readouterr().err


def test_no_progress_bar_is_written_to_a_file_or_a_pipe(friedman, capsys):
    RandomForestRegressor(7, verbose=1).fit(*friedman)
    assert "7/7" not in capsys.readouterr().err
