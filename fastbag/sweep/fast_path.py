"""Run a job by training the model directly, and scoring all its candidates from that one fit.

This bypasses the estimator's `fit` and `predict`, so it is used only where the result must be the
same: see `Sweep.takes_fast_path`.
"""

import threading
import time
from dataclasses import replace
from typing import Any

from sklearn.pipeline import Pipeline

from fastbag.estimators.fitting import fit_settings, input_reader
from fastbag.estimators.validation import read_y
from fastbag.sweep import keys
from fastbag.sweep.fingerprint import canonical_matrix, fingerprint, fit_digest
from fastbag.sweep.job import Job, Outcome, Rows, Sweep
from fastbag.sweep.replicates import ReplicateScores
from fastbag.sweep.scoring import GroupScorer, ScoredRows
from fastbag.sweep.shared_fit import SharedFit
from fastbag.sweep.wrappers import Params, configure, find_models, split_pipeline
from fastbag.training.folds import out_of_bag_matrix
from fastbag.training.trainer import Trainer
from fastbag.training.training_set import TrainingSet


class _PreparedSplit:
    """The rows of one split, preprocessed and encoded. Creating it fits the preprocessing steps.

    Jobs with the same preprocessing share it, so the steps are fitted and the features are ranked
    only once.
    """

    def __init__(self, sweep: Sweep, job: Job, estimator: Any) -> None:
        steps, model = split_pipeline(estimator)
        step_name = estimator.steps[-1][0] if isinstance(estimator, Pipeline) else None
        reader = input_reader(model)
        train, test = sweep.train_test_rows(job, estimator)
        train_X = steps.fit_transform(train.X, train.y) if steps else train.X
        self._dataset = dataset = reader.read(train_X, train.y)

        def encode(rows: Rows, out_of_bag: bool) -> ScoredRows:
            X = dataset.X
            if steps or rows is not train:
                transformed = steps.transform(rows.X) if steps else rows.X
                X = dataset.schema.encode(transformed, type(model).__name__)
            y = read_y(rows.y, reader.classifies)
            return ScoredRows(rows, steps, step_name, X, y, out_of_bag)

        self._scored_rows = {"": encode(test, sweep.out_of_bag)}
        if sweep.train_scores:
            self._scored_rows[keys.TRAIN] = encode(train, out_of_bag=False)
        self._training_sets: dict[tuple[str, ...], TrainingSet] = {}
        self._recoded_rows: dict[TrainingSet, dict[str, ScoredRows]] = {}

    def training_set(self, fit_params: Params) -> TrainingSet:
        """Return the training rows, with the `sample_weight` and `groups` in `fit_params`.

        Jobs differ only in whether they get each of these, so the names suffice as a cache key.
        """
        row_arguments = {name.split("__")[-1]: value for name, value in fit_params.items()}
        key = tuple(row_arguments)
        if key not in self._training_sets:
            self._training_sets[key] = TrainingSet.of(self._dataset, **row_arguments)
        return self._training_sets[key]

    def scored_rows(self, trainer: Trainer) -> dict[str, ScoredRows]:
        """Return the sets of rows to score, by the prefix of the keys of their scores.

        They are encoded with the levels and the derived columns of the trainer's model.
        """
        training, dataset, schema = trainer.rows, trainer.dataset, trainer.dataset.schema
        if training not in self._recoded_rows:
            recoded = {}
            for prefix, rows in self._scored_rows.items():
                if not rows.out_of_bag:
                    X = schema.with_derived(schema.recode(rows.X, self._dataset.schema))
                elif trainer.settings.learner.takes_missing:
                    X = out_of_bag_matrix(dataset, training.weighted_rows, training.groups)
                else:
                    X = dataset.X
                recoded[prefix] = rows._replace(X=X)
            self._recoded_rows[training] = recoded
        return self._recoded_rows[training]


class SplitCache:
    """Keeps only the split that was prepared last, since the jobs that share one are adjacent."""

    def __init__(self) -> None:
        self._latest: dict[Any, _PreparedSplit] = {}
        self._lock = threading.Lock()

    def prepare(self, sweep: Sweep, job: Job, estimator: Any) -> _PreparedSplit:
        steps, model = split_pipeline(estimator)
        # A model among the steps, such as one that selects features, changes with the seed too.
        seed_offset = job.seed_offset if steps and find_models(steps) else 0
        preprocessing = sweep.candidate_groups[job.group_index].preprocessing_id
        key = (job.split_index, preprocessing, seed_offset, input_reader(model))
        with self._lock:
            if key not in self._latest:
                self._latest.clear()  # Free the memory of the last split before making the next.
                self._latest[key] = _PreparedSplit(sweep, job, estimator)
            return self._latest[key]


class FastPathJob:
    """A job that is ready to run: its data is prepared, and its settings are checked."""

    def __init__(self, sweep: Sweep, job: Job, cache: SplitCache) -> None:
        self._sweep, self._job, self._group = sweep, job, sweep.candidate_groups[job.group_index]
        estimator = sweep.make_estimator(job)
        split = cache.prepare(sweep, job, estimator)
        rows = split.training_set(sweep.train_params(job, estimator))
        self._model = configure(split_pipeline(estimator)[1], self._group.candidates[0].params)
        settings = replace(fit_settings(self._model), verbose=sweep.show_tree_progress)
        self._trainer = Trainer(rows, settings)
        if sweep.out_of_bag and not self._trainer.leaves_rows_out:
            raise ValueError('cv="oob" needs bootstrap=True, or max_samples that leaves rows out.')
        self._scored_rows = split.scored_rows(self._trainer)

    def input_digest(self) -> str:
        """Return a digest of the model's training data and settings, and of the rows to score."""
        scored = [(canonical_matrix(rows.X), rows.y) for rows in self._scored_rows.values()]
        return fingerprint([fit_digest(self._trainer, include_nested=True), scored])

    def run(self) -> Outcome:
        start = time.perf_counter()
        fit = SharedFit(self._model, self._trainer, self._group)
        outcome = Outcome(fits=1, fit_seconds=time.perf_counter() - start)
        for prefix, rows in self._scored_rows.items():
            is_test = prefix != keys.TRAIN
            replicates = ReplicateScores(self._sweep, self._job, enabled=is_test)
            scorer = GroupScorer(fit, rows, self._sweep, replicates)
            scorer.run()
            for name, values in scorer.scores.items():
                if is_test or name not in keys.DIAGNOSTICS:
                    outcome.scores[prefix + name] = values.tolist()
            outcome.scores |= replicates.scores
            outcome.errors += scorer.errors[:1]
        outcome.score_seconds = time.perf_counter() - start - outcome.fit_seconds
        return outcome
