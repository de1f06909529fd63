"""`fastbag tune`."""

import re

import numpy as np
import pandas as pd
import pytest

import fastbag

pytestmark = pytest.mark.filterwarnings("error")


def figures(output):
    rows = re.findall(r"^ (tuned forest \*|default forest|baseline).*? ([\d.]+) $", output, re.M)
    return [float(figure) for _, figure in rows]


def test_the_command_says_what_it_chose_and_how_that_compares(cli, friedman):
    X, y = friedman
    frame = pd.DataFrame(X, columns=list("abcdefg")).assign(y=y)
    pd.concat([frame, frame[:30]]).to_csv("table.csv", index=False)
    status, output, _ = cli("tune", "table.csv", "--save", "model", "--intervals")
    assert status == 0
    model = fastbag.load("model")
    tuned, default, baseline = figures(output)
    assert tuned == pytest.approx(-model.best_score_, rel=1e-3)
    assert tuned < default < baseline == pytest.approx(np.r_[y, y[:30]].var(), rel=1e-3)
    for words in ("30 duplicate rows", "* Optimistic", f"{model.best_params_['splitter']} splits"):
        assert words in output
    assert cli("predict", "model", "table.csv", "--interval", 0.8)[0] == 0


def test_the_command_splits_dated_rows_in_time_and_takes_a_scorer(cli):
    when = pd.date_range("2024-01-01", periods=600, freq="h")
    pd.DataFrame({"when": when, "open": when.hour > 8}).to_csv("table.csv", index=False)
    _, output, _ = cli("tune", "table.csv", "--save", "model", "--scoring", "accuracy")
    assert "5 splits in time order" in output
    assert "3 derived columns: calendar" in output
    tuned, default, baseline = figures(output)
    assert tuned == 1 > 0.7 > max(default, baseline)
    status, _, message = cli("tune", "table.csv", "--save", "other", "--scoring", "r3")
    assert status == 2
    assert "--scoring takes the name" in message
