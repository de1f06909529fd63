"""Fit a model: draw the bags, fit members on them, and compute what needs all members."""

from dataclasses import dataclass, replace

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.evaluation import conformal
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.metrics import Metric
from fastbag.evaluation.out_of_bag import out_of_bag_results, warn_of_duplicates
from fastbag.model.bags import BagSampler, EnsembleBags
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.model.members import Members
from fastbag.model.quantiles import QuantileIndex
from fastbag.parallel.progress import progress_bar
from fastbag.training import folds
from fastbag.training.learner import Learner
from fastbag.training.quantile_index import build_quantile_index
from fastbag.training.sampling import Sampling, SamplingSettings
from fastbag.training.weights import read_weights
from fastbag.warning import warn


@dataclass(frozen=True, eq=False)
class FitSettings:
    """All that decides a fit, apart from the data."""

    learner: Learner
    sampling: SamplingSettings
    oob_score: bool | Metric = False
    quantiles: bool = False
    n_jobs: int | None = None
    verbose: int = 0
    seeded: bool = True  # If not, the plan's seed was drawn, and any other would do.


def train(
    dataset: Dataset, recipe: FitSettings, previous: FittedModel | None = None
) -> FittedModel:
    """Return a new model, or the `previous` one with more members."""
    return finish(fit_members(dataset, recipe, previous), dataset, recipe, previous)


def fit_members(
    dataset: Dataset, recipe: FitSettings, previous: FittedModel | None = None
) -> FittedModel:
    """Return a model that predicts, but lacks what `finish` adds."""
    numbers = slice(len(previous.members) if previous else 0, recipe.sampling.n_members)
    _check(dataset, recipe, previous)
    if previous and numbers.stop == numbers.start:
        message = "Warm-start fitting without increasing n_estimators does not fit new trees."
        warn(message)
        return previous
    draws = recipe.sampling.draws(dataset)
    with progress_bar(numbers.stop - numbers.start, "tree", recipe.verbose) as report:
        members = recipe.learner.fit(dataset, draws, numbers, recipe.n_jobs, report)
    model = assemble(dataset, draws, members, previous, recipe.n_jobs)
    weights = read_weights(recipe.sampling.sample_weight, dataset.n_rows)
    if weights is None:
        return model
    return replace(model, zero_weight_rows=np.flatnonzero(weights == 0))


def assemble(
    dataset: Dataset,
    draws: Sampling,
    members: Members,
    previous: FittedModel | None = None,
    n_jobs: int | None = None,
) -> FittedModel:
    """Return the model of some fitted members, which follow those of a `previous` one."""
    first = len(previous.members) if previous else 0
    numbers = slice(first, first + len(members))
    rows, features, checksums = EnsembleBags(), EnsembleBags(), frozenset[int]()
    if previous:
        members = previous.members.followed_by(members, n_jobs)
        rows, features, checksums = previous.rows, previous.features, previous.checksums
    return FittedModel(
        schema=dataset.schema,
        outputs=dataset.outputs,
        members=members,
        seed=draws.seed,
        rows=rows.then(numbers, draws.rows),
        features=features.then(numbers, draws.features or BagSampler.whole(dataset.n_features)),
        checksums=checksums | {dataset.checksum},
        saw_float32=dataset.X.dtype == np.float32 and (previous is None or previous.saw_float32),
    )


def finish(
    model: FittedModel, dataset: Dataset, recipe: FitSettings, previous: FittedModel | None = None
) -> FittedModel:
    """Return the model with just the out-of-bag results and quantiles that the recipe asks for."""
    results, index = {}, model.quantiles if recipe.quantiles else None
    needs_index = recipe.quantiles and index is None
    if recipe.oob_score or needs_index:
        duplicates = folds.duplicates_drawn_apart(model, dataset)
    if recipe.oob_score:  # As in scikit-learn, a row's duplicates may be in the bag.
        metric = recipe.oob_score if callable(recipe.oob_score) else None
        results = out_of_bag_results(folds.out_of_bag_fold(model, dataset), metric, recipe.n_jobs)
        warn_of_duplicates(duplicates)
    if needs_index:
        fold = folds.out_of_bag_fold(model, dataset, duplicates)
        index = _calibrated_index(fold, dataset, recipe, previous)
    return replace(model, out_of_bag=results, quantiles=index)


def _calibrated_index(
    fold: Fold, dataset: Dataset, recipe: FitSettings, previous: FittedModel | None
) -> QuantileIndex:
    draws, n_jobs = recipe.sampling.draws(dataset), recipe.n_jobs
    index = judged = build_quantile_index(fold.model, dataset, draws.weights, previous, n_jobs)
    if folds.needs_refit(fold):
        fold = folds.refitted_fold(fold, dataset, recipe.learner, draws, n_jobs)
        judged = build_quantile_index(fold.model, dataset, draws.weights, None, n_jobs)
    scores = conformal.conformity_scores(fold, judged, 1, n_jobs)
    return conformal.calibrated(index, [scores], len(fold.model.members))


def _check(dataset: Dataset, recipe: FitSettings, previous: FittedModel | None) -> None:
    plan, engine = recipe.sampling, recipe.learner.engine
    if recipe.oob_score and not plan.leaves_rows_out(dataset):
        raise ValueError(
            "Out of bag estimation only available if bootstrap=True, or if max_samples leaves "
            "rows out."
        )
    if recipe.quantiles and engine != Forest.engine:
        raise ValueError("quantiles=True needs the compiled trees.")
    if previous is None:
        return
    if plan.n_members < len(previous.members):
        raise ValueError(
            f"n_estimators={plan.n_members} must be larger or equal to "
            f"len(estimators_)={len(previous.members)} when warm_start==True"
        )
    if (recipe.oob_score or recipe.quantiles) and not previous.was_fitted_on(dataset):
        raise ValueError("oob_score and quantiles need warm starts on the same rows and y.")
    if previous.members.engine != engine:
        raise ValueError("A warm start cannot change engine_. Fit afresh.")
