"""Lay out scores, intervals, confusion matrices and thresholds as tables for people to read."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from fastbag.model.fit_records import PROBABILITY_SCORES
from fastbag.text import TableColumn, TitledTable, format_counts, format_numbers

MAX_CLASSES_SHOWN = 15
Scores = Mapping[str, float]

_MEANINGS = {
    "roc_auc": "the chance that a positive row outranks a negative one; 0.5 is guessing",
    "roc_auc_ovr": "the chance that a row of a class outranks another row; 0.5 is guessing",
    "average_precision": "the mean precision over all levels of recall",
    "neg_brier_score": "the squared error of the probabilities; lower is better",
    "neg_log_loss": "the mean of -log(probability of the true class); lower is better",
    "r2": "the share of the variance that is explained; 1 is perfect",
    "balanced_accuracy": "the mean recall of the classes",
    "precision": "the share of the flagged rows that are positive",
    "recall": "the share of the positive rows that are flagged",
    "f1": "the harmonic mean of precision and recall",
    "f1_macro": "the harmonic mean of a class's precision and recall, averaged over the classes",
}


def describe_score(name: str, score: float, claim: float) -> str:
    """Return a phrase such as "brier_score is 0.2000 against 0.1000"."""
    column = _score_column(name, [score, claim])
    return f"{column.heading} is {' against '.join(column.cells)}"


def describe_baseline(scores: Scores, whose: str) -> str:
    return f"always predicting the {'mean' if 'r2' in scores else 'class shares'} of {whose}"


def _score_column(name: str, scores: Sequence[float]) -> TableColumn:
    """Return a column in which errors are positive. A standard error already is."""
    shown = [abs(score) for score in scores] if name.startswith("neg_") else scores
    has_unit_scale = not name.startswith("neg_") and all(not abs(score) >= 10 for score in scores)
    cells = format_numbers(shown, like=[1.0] if has_unit_scale else ())
    return TableColumn(name.removeprefix("neg_"), cells, _MEANINGS.get(name, ""))


def score_tables(
    rows: Mapping[str, tuple[Scores, str]], title: str, classes: list[Any], threshold: float | None
) -> list[TitledTable]:
    """Return a table with a column for each score, or for a classifier two such tables.

    `rows` maps a label to its scores and its meaning. The first has all the scores.
    """
    rows = {label: row for label, row in rows.items() if row[0]}
    names = list(next(iter(rows.values()))[0])
    parts = {f"Scores {title}": names}
    if classes:
        positive = f' of "{classes[1]}"' if len(classes) == 2 else ""
        rule = "the most probable class"
        if threshold is not None:
            rule = f'"{classes[1]}" from a probability of {threshold:.4g}'
        parts = {
            f"Probabilities{positive}, {title}": [n for n in names if n in PROBABILITY_SCORES],
            f"Labels, predicting {rule}": [n for n in names if n not in PROBABILITY_SCORES],
        }
    found: list[TitledTable] = []
    for heading, shown in parts.items():
        columns = [
            _score_column(name, [scores.get(name, math.nan) for scores, _ in rows.values()])
            for name in shown
        ]
        if not found:  # Explain the rows once, below the first table.
            columns += [TableColumn(label, (), meaning) for label, (_, meaning) in rows.items()]
        if shown:
            found.append((heading, [TableColumn("", list(rows)), *columns]))
    return found


def interval_table(interval: Scores) -> TitledTable:
    coverage, error = format_numbers([interval["coverage"], interval["standard_error"]], like=[1.0])
    return "Prediction intervals", [
        TableColumn("nominal", [f"{interval['nominal']:g}"]),
        TableColumn("coverage", [coverage], "the share of the targets inside their intervals"),
        TableColumn("standard error", [error]),
        TableColumn("mean width", format_numbers([interval["width"]])),
    ]


def confusion_table(classes: Sequence[Any], counts: Sequence[Sequence[int]]) -> TitledTable:
    columns = [TableColumn("true class", [str(label) for label in classes])]
    for label, predicted in zip(classes, zip(*counts, strict=True), strict=True):
        columns.append(TableColumn(str(label), format_counts(predicted)))
    return "Confusion matrix, with a column for each predicted class", columns


def threshold_table(
    records: list[dict[str, float]], classes: list[Any], own: float | None
) -> TitledTable:
    thresholds = [record["threshold"] for record in records]
    labels = [f"{value:.4g}{' (in use)' if value == own else ''}" for value in thresholds]
    meanings = {
        "flagged": "the share of all rows whose probability reaches the threshold",
        "false_positive_rate": "the share of the negative rows that are flagged",
    }
    columns = [
        TableColumn(name, format_numbers([r[name] for r in records], [1.0]), meanings.get(name, ""))
        for name in list(records[0])[1:]
    ]
    return f'Thresholds for flagging "{classes[1]}"', [TableColumn("threshold", labels), *columns]
