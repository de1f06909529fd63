"""`fastbag tune`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastbag.cli import assessment
from fastbag.cli.fit import check_saving
from fastbag.cli.printing import Printer
from fastbag.cli.settings import measure_for
from fastbag.cli.validation import SplitTable, Validation, note_id_columns
from fastbag.data.problem import ColumnRoles, Problem, read_problem
from fastbag.data.tables.source import TableSource
from fastbag.estimators.auto import AutoForestClassifier, AutoForestRegressor, tune_on_splits
from fastbag.estimators.explaining import importance_on_training_set
from fastbag.evaluation.baselines import compare_with_baseline
from fastbag.evaluation.metrics import Predictions
from fastbag.plots.setting import Measure
from fastbag.text import counted, number


@dataclass(frozen=True)
class TuneOptions:
    path: Path
    intervals: bool
    trees: int
    cv: str | None
    scoring: str | None
    seed: int
    jobs: int | None


def run(source: TableSource, roles: ColumnRoles, request: TuneOptions) -> None:
    printer, validation = Printer(), Validation.parse(request.cv, roles)
    problem = read_problem(source, validation.with_group(roles))
    check_saving(request.path, source, problem, request.intervals)
    measure = measure_for(problem, request.scoring)
    table = validation.split(problem, request.seed, otherwise="oob")
    splits = table.splits
    # The saved parameter must bring another fit to the same splits, or refuse it.
    is_automatic = validation.kind == "auto" and not validation.is_sorted
    cv = "auto" if is_automatic else splits.pairs or "oob"
    kind = AutoForestRegressor if problem.task == "regression" else AutoForestClassifier
    model = kind(
        request.trees, scoring=measure.scoring, cv=cv, n_jobs=request.jobs,
        random_state=request.seed, verbose=1,
    ).set_params(**{"quantiles": True} if request.intervals else {})  # fmt: skip
    baseline = assessment.score_baseline(model, table, measure)
    printer.describe(problem)
    note_id_columns(table)
    tuner = tune_on_splits(model, table.dataset, splits)
    model.set_params(verbose=0, n_jobs=None).save(request.path)
    importance = None
    if np.isnan(model.best_score_):
        printer.say("There are too few rows or groups to tune on, so it has the default settings.")
    else:
        _say_choice(printer, model, problem, tuner.kept_default)
        tuned = tuner.predictions()
        default = tuned if tuner.kept_default else tuner.predictions(of_default=True)
        scores = [_score_or_nan(model, table, measure, found) for found in (tuned, default)]
        _compare(printer, [*scores, baseline], measure, table)
        verdict = compare_with_baseline(table.dataset, splits, tuned)
        assessment.say_verdict(printer, verdict)
        # Rows out of bag lie between the rows of the bag, so they say nothing of the future.
        if any(verdict) and splits.out_of_bag and np.isfinite(model.oob_score_):
            model.set_params(n_jobs=request.jobs)
            importance = importance_on_training_set(model, problem.dataset)
    printer.say(f"Saved {counted(len(model), 'tree')} to {request.path}")
    assessment.show_importance(printer, importance, problem, request.path)


def _score_or_nan(
    model: Any, table: SplitTable, measure: Measure, found: list[Predictions]
) -> float:
    try:
        return assessment.score(model, table, measure, found)
    except ValueError:  # Such as a deviance, for a prediction of zero.
        return np.nan


def _say_choice(printer: Printer, model: Any, problem: Problem, kept_default: bool) -> None:
    best, names = model.best_params_, model.encoded_names_
    tried = model.estimators_[0].max_features_
    printer.say()
    raced = f"Raced {counted(len(model.search_results_['params']), 'candidate')}"
    kept = "None was clearly better than the default forest, which has"
    printer.say(f"{raced}. {kept}:" if kept_default else f"{raced}, and chose:")
    printer.say(f"  {best['splitter']} splits, trying {tried} of {counted(len(names), 'column')}")
    printer.say(f"  shrinkage {best['shrinkage']:g}")
    if added := len(names) - problem.dataset.n_features:
        kinds = " and ".join(name.replace("_", " ") for name in best["derive"])
        printer.say(f"  {counted(added, 'derived column')}: {kinds}")


def _compare(printer: Printer, scores: list[float], measure: Measure, table: SplitTable) -> None:
    names = ["tuned forest *", "default forest", f"baseline: {assessment.baseline_name(table)}"]
    printer.say()
    printer.say(f"On {table.splits.description}:")
    figures = (number(measure.shown(score)) for score in scores)
    printer.table(["model", measure.name], zip(names, figures, strict=True))
    printer.say("* Optimistic: it was picked and calibrated on the rows that scored it.")
