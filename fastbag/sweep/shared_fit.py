"""Fit one forest for a whole candidate group, and extract each candidate's model from it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from fastbag.estimators.fitting import BaggedEnsemble, set_model
from fastbag.kernels.layout import NO_DEPTH_LIMIT
from fastbag.model import transforms
from fastbag.model.boosted import BoostedMembers
from fastbag.model.fitted import FittedModel
from fastbag.model.members import Members
from fastbag.model.tree_settings import TreeSettings
from fastbag.sweep.grid import CandidateGroup
from fastbag.sweep.wrappers import Params, configure
from fastbag.training.boosting.learner import BoostingLearner
from fastbag.training.growing import TreeLearner
from fastbag.training.trainer import Trainer

CandidatesByDepth = dict[int, list[int]]  # Indices into a group's candidates, by `max_depth`.


def shared_trainer(
    trainer: Trainer, tree_params: Sequence[Params], n_trees: int
) -> tuple[Trainer, list[TreeSettings]]:
    """Return a trainer of `n_trees` trees that can be pruned to match each of `tree_params`.

    Also return the resolved settings for each of them, or none unless the members are single
    compiled trees. Boosted members get the most rounds that any of them has.
    """
    learner, n_rows = trainer.settings.learner, trainer.dataset.n_rows
    resolved = []
    if isinstance(learner, TreeLearner):
        resolved = [replace(learner.settings, **params).resolved(n_rows) for params in tree_params]
        learner = TreeLearner(transforms.shared_settings(resolved), prunable=True)
    elif isinstance(learner, BoostingLearner):
        n_rounds = max(rounds_of(trainer, params) for params in tree_params)
        learner = BoostingLearner(replace(learner.settings, n_rounds=n_rounds))
    sampling = replace(trainer.settings.sampling, n_members=int(n_trees))
    settings = replace(trainer.settings, learner=learner, sampling=sampling)
    return trainer.with_settings(settings), resolved


def rounds_of(trainer: Trainer, params: Params | None = None) -> int:
    """Return `n_rounds` from some nested parameters or else from a trainer, or 0 for a forest."""
    learner = trainer.settings.learner
    if not isinstance(learner, BoostingLearner):
        return 0
    return int((params or {}).get("n_rounds", learner.settings.n_rounds))


def stop_model(model: FittedModel, n_rounds: int) -> FittedModel:
    """Return the model that boosting gives with fewer rounds. Any other model stays as it is."""
    if not isinstance(model.members, BoostedMembers):
        return model
    return replace(model, members=model.members.stopped(n_rounds))


def transform_model(model: FittedModel, current: TreeSettings, target: TreeSettings) -> FittedModel:
    """Return the model that the `target` settings give, from one with looser `current` ones."""
    forest = model.require_forest("Sharing")
    return replace(model, members=transforms.transform(forest, current, target))


class TraversalBatch(NamedTuple):
    """Candidates that differ only in depth and number of trees, so one traversal scores them."""

    model: FittedModel  # At least as large as each of them.
    settings: TreeSettings | None  # The model's, or None if it is not a forest.
    by_depth: CandidatesByDepth

    def at_depth(self, depth: int) -> FittedModel:
        """Return the model with its trees truncated at this depth."""
        if self.settings is None:
            return self.model
        return transform_model(self.model, self.settings, replace(self.settings, max_depth=depth))


class GrownMembers(NamedTuple):
    """What a race keeps of a shared fit, to add more members in its next round."""

    members: Members
    seed: int
    limits: tuple[Any, ...]  # The values of the trees' nested parameters.


class SharedFit:
    """The one fit that serves all the candidates of a group. Creating it runs the fit.

    `estimator` is the unfitted model of any of these candidates, and `trainer` is its trainer.
    `earlier` is a fit with the same data and settings, whose trees need not be grown again.
    """

    def __init__(
        self,
        estimator: BaggedEnsemble,
        trainer: Trainer,
        group: CandidateGroup,
        earlier: GrownMembers | None = None,
    ) -> None:
        self.estimator, self.candidates = estimator, group.candidates
        self.n_jobs = trainer.settings.n_jobs
        n_trees = int(max(candidate.n_trees for candidate in group.candidates))
        self._trainer, self._tree_settings = shared_trainer(trainer, group.tree_params, n_trees)
        self._n_rounds = [rounds_of(trainer, params) for params in group.tree_params]
        self._limits: tuple[Any, ...] = (max(self._n_rounds),)
        if self._tree_settings:
            self._limits = transforms.transform_values(self._shared)
        if earlier and earlier.limits == self._limits and len(earlier.members) < n_trees:
            self.model = self._continue(earlier, n_trees)
        else:
            self.model = self._trainer.fit_model()

    @cached_property
    def _shared(self) -> TreeSettings:
        return transforms.shared_settings(self._tree_settings)

    def _continue(self, earlier: GrownMembers, n_trees: int) -> FittedModel:
        settings = self._trainer.settings
        sampling = replace(settings.sampling, seed=earlier.seed)  # It may have been random.
        trainer = self._trainer = self._trainer.with_settings(replace(settings, sampling=sampling))
        later = trainer.fit_members(slice(len(earlier.members), n_trees), self.n_jobs)
        return trainer.assemble(earlier.members.concatenate(later, self.n_jobs))

    def grown_members(self) -> GrownMembers:
        return GrownMembers(self.model.members, self.model.seed, self._limits)

    def batches(self) -> Iterator[TraversalBatch]:
        """Yield the candidates in batches, pruning and shrinking the forest once for each.

        Boosting has a batch for each number of rounds, in ascending order.
        """
        if not self._tree_settings:
            by_rounds = defaultdict(list)
            for index, candidate in enumerate(self.candidates):
                by_rounds[self._n_rounds[candidate.tree_params_index]].append(index)
            for n_rounds, indices in sorted(by_rounds.items()):
                yield TraversalBatch(
                    stop_model(self.model, n_rounds), None, {NO_DEPTH_LIMIT: indices}
                )
            return
        shared = self._shared
        # A traversal can stop at any depth. That gives the shallower tree only without leaf-count
        # or cost-complexity pruning, whose result depends on the depth that it starts from.
        batch_settings = [
            tree if transforms.is_pruned(tree) else replace(tree, max_depth=shared.max_depth)
            for tree in self._tree_settings
        ]
        batch_keys = [transforms.transform_values(tree) for tree in batch_settings]
        by_key: dict[Any, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, candidate in enumerate(self.candidates):
            depth = self._tree_settings[candidate.tree_params_index].max_depth
            by_key[batch_keys[candidate.tree_params_index]][depth].append(index)
        distinct = list(dict(zip(batch_keys, batch_settings, strict=True)).values())
        forest = self.model.require_forest("Sharing")
        for settings, pruned in transforms.transform_each(forest, shared, distinct):
            by_depth = by_key[transforms.transform_values(settings)]
            yield TraversalBatch(replace(self.model, members=pruned), settings, by_depth)

    def fitted_estimator(self, index: int, model: FittedModel) -> BaggedEnsemble:
        """Return the estimator of the candidate at `index`, as if its `fit` had given `model`."""
        estimator = configure(self.estimator, self.candidates[index].params)
        return set_model(estimator, self._trainer.finish(model))
