"""Run one job: by the compiled shortcut where nothing can tell the difference, else in full."""

import threading
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from sklearn import clone, config_context
from sklearn.pipeline import Pipeline

from fastbag.data.dataset import Dataset
from fastbag.estimators.fitting import BaggedEnsemble, fit_settings, input_reader
from fastbag.estimators.validation import read_y
from fastbag.sweep.fingerprint import as_numbers, fingerprint, fit_digest
from fastbag.sweep.general import GeneralJob
from fastbag.sweep.job import EXTRAS, TRAIN, Job, Outcome, Rows, Sweep
from fastbag.sweep.plan import Family
from fastbag.sweep.replicates import ReplicateScores
from fastbag.sweep.scoring import Scorecard, ScoredRows
from fastbag.sweep.sharing import SharedFit
from fastbag.sweep.wrappers import configure, split_known
from fastbag.training.folds import out_of_bag_matrix
from fastbag.training.trainer import Trainer
from fastbag.training.training_set import TrainingSet


def takes_shortcut(sweep: Sweep, family: Family) -> bool:
    """Return whether a family is a bare model or a plain pipeline, with plain parameters."""
    if split_known(family.estimator) is None:
        return False
    last = f"{family.estimator.steps[-1][0]}__" if isinstance(family.estimator, Pipeline) else ""
    routed = sweep.config["enable_metadata_routing"] and (sweep.fit_params or sweep.score_params)
    plain = set(sweep.params_for(family.estimator)) <= {last + "sample_weight", last + "groups"}
    return plain and family.prefix == last and (sweep.out_of_bag or not routed)


class _Prepared:
    """A split after a pipeline's earlier steps. All families with the same steps share it."""

    def __init__(self, dataset: Dataset, scored: dict[str, ScoredRows]) -> None:
        self._dataset = dataset
        self._scored = scored  # By what goes before the names of their scores.
        self._training_sets: dict[tuple[str, ...], TrainingSet] = {}
        self._encoded: dict[TrainingSet, dict[str, ScoredRows]] = {}

    def training_set(self, row_arguments: dict[str, Any]) -> TrainingSet:
        """All families get the same weights, and the same groups if they get any."""
        if (key := tuple(row_arguments)) not in self._training_sets:
            self._training_sets[key] = TrainingSet.of(self._dataset, **row_arguments)
        return self._training_sets[key]

    def scored_rows(self, trainer: Trainer) -> dict[str, ScoredRows]:
        """Return the rows to score, with the levels and derived columns of a trainer's model."""
        training, dataset, schema = trainer.rows, trainer.dataset, trainer.dataset.schema
        if training not in self._encoded:
            encoded = {}
            for prefix, rows in self._scored.items():
                if not rows.out_of_bag:
                    X = schema.extend(schema.recode(rows.X, self._dataset.schema))
                elif trainer.settings.learner.takes_missing:
                    X = out_of_bag_matrix(dataset, training.weighted_rows, training.groups)
                else:
                    X = dataset.X
                encoded[prefix] = replace(rows, X=X)
            self._encoded[training] = encoded
        return self._encoded[training]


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
        key = (job.split, self.sweep.families[job.family].stage, input_reader(model))
        with self._preparing:
            if self._latest is None or self._latest[0] != key:
                self._latest = None  # Free the last split before making the next.
                self._latest = key, self._read_split(job, estimator, steps and clone(steps), model)
            return self._latest[1]

    def _read_split(self, job: Job, estimator: Any, steps: Any, model: BaggedEnsemble) -> _Prepared:
        sweep, reading = self.sweep, input_reader(model)
        train, test = sweep.scored_rows(job, estimator)
        X = steps.fit_transform(train.X, train.y) if steps else train.X
        dataset = reading.read(X, train.y)

        def encoded(rows: Rows, out_of_bag: bool) -> ScoredRows:
            X = dataset.X
            if steps or rows is not train:
                X = dataset.schema.encode(
                    steps.transform(rows.X) if steps else rows.X, type(model).__name__
                )
            name = estimator.steps[-1][0] if isinstance(estimator, Pipeline) else None
            return ScoredRows(rows, steps, name, X, read_y(rows.y, reading.classifies), out_of_bag)

        scored = {"": encoded(test, sweep.out_of_bag)}
        if sweep.train_scores:
            scored[TRAIN] = encoded(train, False)
        return _Prepared(dataset, scored)


class _Shortcut:
    """One fit, from which all of a family's scores are read while averaging."""

    def __init__(self, runner: Runner, job: Job) -> None:
        self._sweep, self._family = runner.sweep, runner.sweep.families[job.family]
        self._job, estimator = job, self._sweep.estimator(job)
        steps, model = split_known(estimator) or (None, estimator)
        prepared = runner.prepare(job, estimator, steps, model)
        params = self._sweep.fit_params_of(job, estimator)
        rows = prepared.training_set(
            {name.split("__")[-1]: value for name, value in params.items()}
        )
        self._model: BaggedEnsemble = configure(model, self._family.candidates[0].params)
        settings = replace(fit_settings(self._model), verbose=self._sweep.show_trees)
        self._trainer = Trainer(rows, settings)
        if self._sweep.out_of_bag and not self._trainer.leaves_rows_out:
            raise ValueError('cv="oob" needs bootstrap=True, or max_samples that leaves rows out.')
        self._scored = prepared.scored_rows(self._trainer)

    def inputs(self) -> str:
        scored = [(as_numbers(rows.X), rows.y) for rows in self._scored.values()]
        return fingerprint([fit_digest(self._trainer, nested=True), scored])

    def run(self) -> Outcome:
        sweep, family, outcome = self._sweep, self._family, Outcome(fits=1)
        began = time.perf_counter()
        fit = SharedFit(self._model, self._trainer, family.shapes, family.candidates)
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
