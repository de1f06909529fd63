"""The estimators' methods that say how far their predictions can be trusted."""

from typing import Any

import numpy as np

from fastbag.data.arrays import RawX
from fastbag.data.features import take_encoded_rows
from fastbag.estimators.docstrings import with_parameters
from fastbag.estimators.model_holder import ModelHolder
from fastbag.estimators.validation import read_y
from fastbag.evaluation.jackknife import standard_errors
from fastbag.evaluation.new_rows import NewRows
from fastbag.parallel.progress import progress_bar
from fastbag.reports.evaluate import COVERAGE, evaluate
from fastbag.reports.report import Report
from fastbag.training.training_set import number_groups
from fastbag.training.weights import read_weights


class EvaluationMixin(ModelHolder):
    """Judges the predictions of an `Ensemble`."""

    @with_parameters
    def evaluate(
        self,
        X: RawX,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        coverage: float = COVERAGE,
    ) -> Report:
        """Score the model on new rows, beside the baseline and beside what it claimed at fit.

        Parameters
        ----------
        sample_weight : array-like of shape (n_samples,)
            The rows' weights in the scores. A row of weight zero is left out.
        groups : array-like of shape (n_samples,)
            Labels of related rows, which count as one observation in the standard errors.
        coverage : float
            The coverage of the intervals to check, if the model has intervals.

        Returns
        -------
        Report
            It has `metrics`, `standard_errors`, `baseline` and more. It prints, shows itself in a
            notebook, and has a `plot` method.
        """
        model = self._fitted
        X, reader = model.schema.read(X, type(self).__name__)
        y, n_rows = read_y(y, bool(model.outputs.classes)), X.shape[0]
        weights, groups = read_weights(sample_weight, n_rows), number_groups(groups, n_rows)
        if weights is not None and len(y) == n_rows:  # Other lengths are refused below.
            kept = np.flatnonzero(weights)
            X, y = take_encoded_rows(X, kept), y[kept]
            groups = None if groups is None else groups[kept]
            weights = read_weights(weights[kept], len(kept))
        rows = NewRows.of(model, X, y, groups)
        new_levels = model.schema.new_levels(reader, n_rows)
        with progress_bar(len(y), "row", self.verbose) as report:
            return evaluate(
                model, rows, new_levels, self.n_jobs, report,
                sample_weights=weights, coverage=coverage,
            )  # fmt: skip

    @with_parameters
    def predict_standard_error(self, X: RawX) -> Any:
        """Estimate how much each prediction would vary if the model were fitted to another sample.

        This combines the infinitesimal jackknife and the jackknife-after-bootstrap (Wager, Hastie
        and Efron, 2014). It leaves out the model's bias and the noise in the targets, which
        `predict_interval` covers. For n rows it needs about 30 * sqrt(n) trees, and it warns if the
        model has fewer.

        Returns
        -------
        ndarray
            The standard errors, in the shape of `predict`, or for a classifier of `predict_proba`.
        """
        model, X = self._fitted, self._encode(X)
        with progress_bar(X.shape[0], "row", self.verbose) as report:
            errors = standard_errors(model, X, self.n_jobs, report)
        outputs = model.outputs
        return outputs.probabilities(errors) if outputs.classes else outputs.predictions(errors)
