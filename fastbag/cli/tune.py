"""`fastbag tune`: fit a forest that tunes itself, save it, and compare it with a default one."""

import numpy as np

from fastbag.cli import assessment
from fastbag.cli.hyperparameters import parse_scoring, set_threshold
from fastbag.cli.importances import report_importance
from fastbag.cli.options import TuneOptions
from fastbag.cli.printing import Printer
from fastbag.cli.saving import check_saving, save_model
from fastbag.cli.validation import SplitDataset, Validation
from fastbag.data.problem import read_problem
from fastbag.estimators import auto
from fastbag.estimators.base import model_of
from fastbag.estimators.explaining import importance_on_training_set
from fastbag.estimators.metrics import score_predictions
from fastbag.evaluation.metrics import Predictions
from fastbag.text import TableColumn, counted, join_names


def run(options: TuneOptions) -> None:
    printer = Printer()
    roles = options.column_roles(options.group)
    validation = Validation.parse(options.cv, roles)
    problem = read_problem(options.table_source(options.file), validation.with_group(roles))
    check_saving(options, problem)
    measure = parse_scoring(options.scoring, problem)
    data = validation.split(problem, options.seed, otherwise="oob")
    # The model is saved with `cv`, so a later fit must get the same splits from it, or fail.
    is_automatic = validation.kind == "auto" and not validation.is_sorted
    cv = "auto" if is_automatic else data.splits.pairs or "oob"
    is_regression = problem.task == "regression"
    forest_class = auto.AutoForestRegressor if is_regression else auto.AutoForestClassifier
    forest = forest_class(options.trees, scoring=measure.scoring, cv=cv, random_state=options.seed)
    forest.set_params(boosting=not options.no_boosting, n_jobs=options.jobs, verbose=1)
    if options.no_set_splits:
        forest.set_params(categorical_features=None)
    if options.intervals:
        forest.set_params(quantiles=True)
    set_threshold(forest, options.threshold, problem)
    baseline = assessment.baseline_score(forest, data, measure.scoring)

    printer.describe(problem)
    data.warn_of_id_columns()
    tuner = auto.tune_on_splits(forest, data.dataset, data.splits)
    save_model(forest.set_params(verbose=0), options.save)

    importance = None
    if np.isnan(forest.best_score_):
        printer.line("There are too few rows or groups to tune on, so it has the default settings.")
    else:
        _print_choice(printer, forest, data.dataset.n_features, tuner.kept_default)
        tuned = tuner.predictions()
        default = tuned if tuner.kept_default else tuner.predictions(of_default=True)
        scores = [_score_or_nan(forest, data, measure.scoring, each) for each in (tuned, default)]
        _print_scores(printer, data, measure.table_column([*scores, baseline]))
        assessment.report_threshold(printer, forest)
        is_better = assessment.report_baseline_test(printer, data, tuned)
        # Importances come from out-of-bag rows, which would mislead for rows in time order.
        if is_better and data.splits.out_of_bag and np.isfinite(forest.oob_score_):
            importance = importance_on_training_set(forest.set_params(verbose=1), data.dataset)
    printer.line(
        f"Saved {counted(len(forest) + int(forest.n_rounds_.sum()), 'tree')} to {options.save}"
    )
    report_importance(printer, importance, problem.target, options.save)


def _score_or_nan(
    forest: auto.AutoForest, data: SplitDataset, scoring: str, predictions: list[Predictions]
) -> float:
    model = model_of(forest)
    if isinstance(getattr(forest, "threshold", None), str):  # It was chosen for one model only.
        model = model.with_threshold(None)
    try:
        return score_predictions(forest, data.dataset, scoring, predictions, model.outputs)
    except ValueError:  # For example, the Poisson deviance rejects a prediction of zero.
        return np.nan


def _print_choice(
    printer: Printer, forest: auto.AutoForest, n_columns: int, kept_default: bool
) -> None:
    """Print the chosen hyperparameters. `n_columns` does not count derived columns."""
    params = forest.best_params_
    n_features = len(forest.encoded_names_)
    candidates = counted(len(forest.search_results_["params"]), "candidate")
    outcome = "None clearly beat the default forest, which has" if kept_default else "It chose"
    method = "a random forest" if params["splitter"] == "best" else "extra trees"
    tried = f"{forest.estimators_[0].max_features_} of {counted(n_features, 'column')}"
    printer.line()
    printer.line(f"Tuning compared {candidates}. {outcome}:")
    printer.line(f"  {params['splitter']} splits ({method}), trying {tried} at each node")
    printer.line(f"  shrinkage {params['shrinkage']:g} (the pull of each node towards its parent)")
    if n_features > n_columns:
        kinds = " and ".join(name.replace("_", " ") for name in params["derive"])
        printer.line(f"  {counted(n_features - n_columns, 'derived column')}: {kinds}")
    if forest.is_categorical_ is not None:
        columns = join_names(forest.encoded_names_[:n_columns][forest.is_categorical_].tolist())
        part = "" if params["categorical_features"] else ", for boosting only"
        printer.line(f"  splits on sets of levels in {columns}{part}")
    if len(rounds := forest.n_rounds_):
        weights = forest.blend_weights_
        members = f"{counted(len(rounds), 'member')} of {rounds.mean():,.0f} trees on average"
        blend = f"{weights['forest']:.0%} this forest and {weights['boosting']:.0%} bagged boosting"
        printer.line(f"  a blend of {blend} ({members})")
    elif forest.boosting:
        printer.line("  no blend with bagged boosting")


def _print_scores(printer: Printer, data: SplitDataset, scores: TableColumn) -> None:
    """Print the scores of the tuned forest, the default forest and the baseline, in that order."""
    names = ["tuned forest *", "default forest", f"baseline: {assessment.baseline_name(data)}"]
    printer.table(f"On {data.splits.description}", [TableColumn("model", names), scores])
    printer.line("  * Optimistic: it was chosen and calibrated on the rows that scored it.")
    printer.line()
