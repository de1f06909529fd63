"""`Study`: sweep several families of ensembles over many tables."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.metrics import get_scorer_names

from fastbag.estimators.metrics import default_scoring, score_baseline
from fastbag.parallel.progress import progress_bar
from fastbag.parallel.threads import resolve_n_jobs
from fastbag.studies.comparison import TableResults
from fastbag.studies.families import Family, read_families, read_grid
from fastbag.studies.report import StudyReportMixin, set_results
from fastbag.studies.tables import TASKS, StudyTable, check_study_cv, read_table
from fastbag.sweep.grid import check_sweep_size, list_candidates
from fastbag.sweep.records import Record, SweepInterrupted, plain_params
from fastbag.sweep.search import SweepCV
from fastbag.sweep.wrappers import Params
from fastbag.warning import warn

_SECOND_METRICS = {"regression": "r2", "classification": "accuracy"}
# scikit-learn's other scorers are all for classes or clusters.
_REGRESSION_ENDINGS = ("r2", "_error", "_deviance", "explained_variance", "d2_absolute_error_score")


class Study(StudyReportMixin):
    """Compare families of ensembles, and a grid of their parameters, over many tables.

    Each family is swept on each table with `SweepCV`, on the same splits and with the same seeds.
    `results` then gives every score, and `errors` each setting's error relative to the table's
    baseline and to its best. `ranks`, `friedman_test` and `best_default` compare the settings
    across the tables. `plot_ranks`, `plot_errors` and `plot_curves` draw that, and the study prints
    as a table. docs/studies.md has the details.

    Parameters
    ----------
    families : list of str, or dict
        Any of "bagging", "forest" and "extra", each with 100 trees, calendar features for any
        dates, and otherwise its defaults. A dict maps names of your own to one of those, to an
        estimator that `SweepCV` takes, or to a pair of a regressor and a classifier.
    grid : dict or list of dicts, default=None
        The values to try for each parameter, as in `SweepCV`. A family ignores the parameters that
        it lacks.
    cv : int, str or splitter, default="auto"
        A number of shuffled folds, repeated folds such as "5x3" (5 folds, 3 times), "oob" for
        out-of-bag rows, or a scikit-learn splitter. "auto" takes splits in time if a table's rows
        follow a column of dates, and otherwise 5 folds. Duplicate rows stay on one side.
    n_seeds : int, default=1
        Repeat each fit with this many seeds.
    scoring : str or list of str, default=None
        Names of scikit-learn scorers. Each table gets those that are for its task, and the first of
        them ranks the settings. A task that has none gets the default: the squared error and R² for
        regression, and the Brier score and accuracy for classification.
    n_jobs : int, default=None
        The number of threads or workers, as in `SweepCV`.
    verbose : int, default=0
        If positive, show a progress bar on a terminal.
    random_state : int, default=0
        The seed of the splits, and the first seed of each model that has none of its own.
    checkpoint : str or path-like, default=None
        A folder for the scores of each fit. A later study then does only what the folder lacks,
        even if it has other tables, families or values.

    Attributes
    ----------
    tasks_ : dict
        "regression" or "classification", by the name of each table that did not fail.
    failures_ : dict
        The cause of each table's failure, by its name. Those tables are in no result.
    n_fits_ : int
        The number of fits that the scores came from.
    n_resumed_ : int
        How many of those fits were found in the checkpoint.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes, load_iris
    >>> from fastbag import Study
    >>> tables = {"diabetes": load_diabetes(return_X_y=True), "iris": load_iris(return_X_y=True)}
    >>> study = Study(["forest", "extra"], {"max_depth": [2, None]}, cv=3).run(tables)
    >>> len(study.ranks()), study.n_fits_
    (4, 12)
    """

    __module__ = "fastbag"
    tasks_: dict[str, str]
    n_fits_: int
    n_resumed_: int

    def __init__(
        self,
        families: Any,
        grid: Any = None,
        *,
        cv: Any = "auto",
        n_seeds: int = 1,
        scoring: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: int = 0,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.families, self.grid, self.cv, self.n_seeds = families, grid, cv, n_seeds
        self.scoring, self.n_jobs, self.verbose = scoring, n_jobs, verbose
        self.random_state, self.checkpoint = random_state, checkpoint

    def run(self, tables: Mapping[str, Any], tasks: Mapping[str, str] | None = None) -> Self:
        """Sweep each family on each table. A table that fails gives a warning, and is left out.

        Parameters
        ----------
        tables : dict
            `(X, y)` or `(X, y, groups)` for each table, by its name. A function that returns either
            is called when its turn comes, so that only one table is in memory. Rows of the same
            group stay on one side of a split.
        tasks : dict, optional
            "regression" or "classification", by the names of some tables. By default y holds
            classes if it is not numbers, has two values, or has an integer type and counts up from
            0 or 1 without a gap.

        Returns
        -------
        self : Study
        """
        if not isinstance(tables, Mapping) or not tables:
            raise TypeError('run takes a dict of tables by name, such as {"wine": (X, y)}.')
        for name, task in (tasks := tasks or {}).items():
            if name not in tables or task not in TASKS:
                raise ValueError(
                    f"tasks maps a table's name to one of {TASKS}, not {name!r} to {task!r}."
                )
        check_study_cv(self.cv)
        possible = {task for family in read_families(self.families) for task in family.estimators}
        read = partial(read_table, tasks=possible, cv=self.cv, seed=self.random_state)
        readers = {str(name): partial(read, tables[name], tasks.get(name)) for name in tables}
        run_study(self, readers)
        return self


def check_study(study: Study) -> tuple[list[Family], list[dict[str, Any]], list[str]]:
    """Return the families, the grid and the scorers. Raise for a mistake that all tables share."""
    families = read_families(study.families)
    grid = read_grid(study.grid, families)
    for name, lowest in (("n_seeds", 1), ("random_state", 0)):
        if not isinstance(value := getattr(study, name), Integral) or int(value) < lowest:
            raise ValueError(f"{name} must be an int of at least {lowest}, not {value!r}.")
    check_sweep_size(len(list_candidates(grid)), study.n_seeds)
    resolve_n_jobs(study.n_jobs)
    scoring = [] if study.scoring is None else study.scoring
    scoring = scoring if isinstance(scoring, list | tuple) else [scoring]
    for name in scoring:
        if not isinstance(name, str) or name not in get_scorer_names():
            raise ValueError(f"scoring takes names of scikit-learn scorers, not {name!r}.")
    return families, grid, list(dict.fromkeys(scoring))


def run_study(study: Study, readers: Mapping[str, Callable[[], StudyTable]]) -> None:
    """Run a study on the tables that some functions return, and give it its results."""
    runner = _TableRunner(study, *check_study(study))
    tables: dict[str, TableResults] = {}
    failures: dict[str, str] = {}
    with progress_bar(len(readers), "table", study.verbose) as report:
        for name, read in readers.items():
            try:
                tables[name] = runner.run(name, read())
            except KeyboardInterrupt as interrupt:
                if study.checkpoint is None:
                    raise
                records = [record for table in tables.values() for record in table.records]
                message = (
                    f"The finished fits are in {study.checkpoint}. Run the study again to resume."
                )
                raise SweepInterrupted(message, records + runner.unfinished(interrupt)) from None
            except ConnectionError:  # Without its cluster, every other table would fail too.
                raise
            except Exception as error:
                is_plain = isinstance(error, ValueError | OSError)
                failures[name] = str(error) if is_plain else f"{type(error).__name__}: {error}"
            report(1)
    if not tables:
        name, cause = next(iter(failures.items()))
        raise ValueError(f'Every table failed. For "{name}": {cause}')
    for name, cause in failures.items():
        warn(f'The table "{name}" failed, and is left out: {cause}')
    set_results(study, tables)
    study.tasks_ = {name: table.task for name, table in tables.items()}
    study.failures_, study.n_fits_, study.n_resumed_ = failures, runner.n_fits, runner.n_resumed


class _TableRunner:
    """Sweeps all the families on one table at a time, and counts the fits of those that succeed."""

    def __init__(
        self, study: Study, families: list[Family], grid: list[dict[str, Any]], scoring: list[str]
    ) -> None:
        self._study, self._families, self._grid, self._scoring = study, families, grid, scoring
        names = dict.fromkeys(name for part in grid for name in part)
        self._param_names = [name for name in names if name.split("__")[-1] != "n_estimators"]
        self._records: list[Record] = []  # Of the current table.
        self._label: Callable[[list[Record]], list[Record]] = list  # For the current sweep.
        self.n_fits = self.n_resumed = 0

    def run(self, name: str, table: StudyTable) -> TableResults:
        study, metrics = self._study, self._metrics(table.task)
        estimators = [
            family.estimator(table.dataset, study.random_state) for family in self._families
        ]
        baseline = score_baseline(estimators[0], table.dataset, table.splits, metrics[0])
        searches = []
        try:
            for family, estimator in zip(self._families, estimators, strict=True):
                for grid, ignored in family.grid_parts(estimator, self._grid):
                    self._label = partial(self._labelled, name, family, ignored)
                    search = self._sweep(table, estimator, grid, metrics)
                    self._records += self._label(search.results())
                    searches.append((search.n_fits_, search.n_resumed_))
        except Exception:
            self._records = []
            raise
        self.n_fits += sum(n_fits for n_fits, _ in searches)
        self.n_resumed += sum(n_resumed for _, n_resumed in searches)
        records, self._records = self._records, []
        return TableResults(records, metrics[0], baseline, table.task)

    def _sweep(
        self, table: StudyTable, estimator: Any, grid: Params, metrics: list[str]
    ) -> SweepCV:
        study = self._study
        search = SweepCV(
            estimator, grid, scoring=metrics, refit=False, cv=table.splits.pairs or "oob",
            n_seeds=study.n_seeds, n_jobs=study.n_jobs, checkpoint=study.checkpoint,
        ).fit(table.X, table.y, groups=table.groups)  # fmt: skip
        if not np.isfinite(search.cv_results_[f"mean_test_{metrics[0]}"]).any():
            raise ValueError(f"{metrics[0]} is undefined for every setting on these splits.")
        return search

    def unfinished(self, interrupt: KeyboardInterrupt) -> list[Record]:
        """Return the records so far of the table that was interrupted."""
        return self._records + self._label(getattr(interrupt, "results", []))

    def _metrics(self, task: str) -> list[str]:
        is_regression = task == "regression"
        own = [n for n in self._scoring if n.endswith(_REGRESSION_ENDINGS) == is_regression]
        return own or [default_scoring(not is_regression), _SECOND_METRICS[task]]

    def _labelled(
        self, name: str, family: Family, ignored: list[Params], records: list[Record]
    ) -> list[Record]:
        """Return a sweep's records with the table, the family and all the study's parameters."""
        head = {"table": name, "family": family.name, **dict.fromkeys(self._param_names)}
        return [head | plain_params(params) | record for params in ignored for record in records]
