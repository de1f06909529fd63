"""Run one job: by the compiled shortcut where nothing can tell the difference, else in full."""

import threading
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from sklearn import clone, config_context
from sklearn.pipeline import Pipeline

from fastbag.data.dataset import Dataset
from fastbag.estimators.fitting import BaggedEnsemble
from fastbag.estimators.seams import Reading, derivation_of, derived_for, out_of_bag_rows, recipe_of
from fastbag.estimators.validation import read_y
from fastbag.sweep.fingerprint import as_numbers, fingerprint, fit_digest
from fastbag.sweep.general import GeneralJob
from fastbag.sweep.job import EXTRAS, TRAIN, Job, Outcome, Rows, Sweep
from fastbag.sweep.plan import Family
from fastbag.sweep.replicates import ReplicateScores
from fastbag.sweep.scoring import Scorecard, ScoredRows
from fastbag.sweep.sharing import SharedFit
from fastbag.sweep.wrappers import configure, split_known
from fastbag.training.trainer import FitSettings


def takes_shortcut(sweep: Sweep, family: Family) -> bool:
    """Return whether a family is a bare model or a plain pipeline, with plain parameters."""
    if split_known(family.estimator) is None:
        return False
    last = f"{family.estimator.steps[-1][0]}__" if isinstance(family.estimator, Pipeline) else ""
    routed = sweep.config["enable_metadata_routing"] and (sweep.fit_params or sweep.score_params)
    plain = set(sweep.params_for(family.estimator)) <= {last + "sample_weight", last + "groups"}
    return plain and family.prefix == last and (sweep.out_of_bag or not routed)


class _Prepared(NamedTuple):
    """A split after a pipeline's earlier steps."""

    dataset: Dataset
    scored: dict[str, ScoredRows]  # By what goes before the names of their scores.
    # The same with the levels and derived columns that a model gets, by what decides those.
    derived: dict[Any, "_Prepared"]

    def for_model(self, model: BaggedEnsemble, by_row: dict[str, Any]) -> "_Prepared":
        """All families get the same weights, and the same groups if they get any."""
        if (key := (*derivation_of(model), *by_row)) not in self.derived:
            dataset, scored = derived_for(model, self.dataset, **by_row), {}
            for prefix, rows in self.scored.items():
                if rows.out_of_bag:
                    X = out_of_bag_rows(model, dataset, **by_row)
                else:
                    X = dataset.schema.extend(dataset.schema.recode(rows.X, self.dataset.schema))
                scored[prefix] = replace(rows, X=X)
            self.derived[key] = _Prepared(dataset, scored, {})
        return self.derived[key]


class Runner:
    """A worker gets it once, and it keeps the split that it ranked last."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self._latest: tuple[Any, _Prepared] | None = None
        self._preparing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.sweep,)

    def run(self, order: tuple[Job, Collection[str] | None]) -> Outcome:
        """Run a job, unless its inputs are among the known ones. Then return only those.

        With None for the known inputs, they are not worked out.
        """
        (job, known), sweep = order, self.sweep
        try:
            with config_context(**sweep.config):
                quick = takes_shortcut(sweep, sweep.families[job.family])
                work = _Shortcut(self, job) if quick else GeneralJob(sweep, job)
                inputs = "" if known is None else work.inputs()
                outcome = Outcome() if known and inputs in known else work.run()
        except Exception as error:
            return Outcome(errors=[sweep.failure(error)])
        outcome.inputs = inputs
        return outcome

    def prepare(self, job: Job, estimator: Any, steps: Any, model: BaggedEnsemble) -> _Prepared:
        """The earlier steps are fitted once for all families that have the same."""
        key = (job.split, self.sweep.families[job.family].stage, Reading.of(model))
        with self._preparing:
            if self._latest is None or self._latest[0] != key:
                self._latest = None  # Free the last split before making the next.
                self._latest = key, self._read_split(job, estimator, steps and clone(steps), model)
            return self._latest[1]

    def _read_split(self, job: Job, estimator: Any, steps: Any, model: BaggedEnsemble) -> _Prepared:
        sweep, reading = self.sweep, Reading.of(model)
        train, test = sweep.scored_rows(job, estimator)
        X = steps.fit_transform(train.X, train.y) if steps else train.X
        dataset = reading.dataset(X, train.y)

        def encoded(rows: Rows, out_of_bag: bool) -> ScoredRows:
            X = dataset.X
            if steps or rows is not train:
                X = dataset.schema.encode(
                    steps.transform(rows.X) if steps else rows.X, type(model).__name__
                )
            name = estimator.steps[-1][0] if isinstance(estimator, Pipeline) else None
            return ScoredRows(rows, steps, name, X, read_y(rows.y, reading.classes), out_of_bag)

        scored = {"": encoded(test, sweep.out_of_bag)}
        if sweep.train_scores:
            scored[TRAIN] = encoded(train, False)
        return _Prepared(dataset, scored, {})


class _Shortcut:
    """One fit, from which all of a family's scores are read while averaging."""

    def __init__(self, runner: Runner, job: Job) -> None:
        self._sweep, self._family = runner.sweep, runner.sweep.families[job.family]
        self._job, estimator = job, self._sweep.estimator(job)
        steps, model = split_known(estimator) or (None, estimator)
        self._model: BaggedEnsemble = model
        params = self._sweep.fit_params_of(job, estimator)
        self._by_row = {name.split("__")[-1]: value for name, value in params.items()}
        prepared = runner.prepare(job, estimator, steps, model).for_model(model, self._by_row)
        self._dataset, self._scored = prepared.dataset, prepared.scored

    def _recipe(self) -> tuple[BaggedEnsemble, FitSettings]:
        model = configure(self._model, self._family.candidates[0].params)
        recipe = recipe_of(model, self._dataset, **self._by_row)
        if self._sweep.out_of_bag and not recipe.sampling.leaves_rows_out(self._dataset):
            raise ValueError('cv="oob" needs bootstrap=True, or max_samples that leaves rows out.')
        return model, replace(recipe, verbose=self._sweep.show_trees)

    def inputs(self) -> str:
        scored = [(as_numbers(rows.X), rows.y) for rows in self._scored.values()]
        return fingerprint([fit_digest(self._dataset, self._recipe()[1], nested=True), scored])

    def run(self) -> Outcome:
        sweep, family, outcome = self._sweep, self._family, Outcome(fits=1)
        began = time.perf_counter()
        fit = SharedFit(*self._recipe(), self._dataset, family.shapes, family.candidates)
        fitted_at = time.perf_counter()
        for prefix, rows in self._scored.items():
            replicates = ReplicateScores([]) if prefix else ReplicateScores.of_job(sweep, self._job)
            card = Scorecard(fit, rows, sweep, replicates)
            for name, values in card.fill().items():
                if not (prefix and name in EXTRAS):
                    outcome.scores[prefix + name] = values.tolist()
            outcome.scores |= replicates.as_scores()
            outcome.errors += card.errors[:1]
        outcome.fit_seconds = fitted_at - began
        outcome.score_seconds = time.perf_counter() - fitted_at
        return outcome
