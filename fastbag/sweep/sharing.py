"""One fit, and the model of each candidate that is read off it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fastbag.estimators.fitting import BaggedEnsemble, set_model
from fastbag.kernels.layout import NO_DEPTH_LIMIT
from fastbag.model.fitted import FittedModel
from fastbag.model.transforms import (
    is_pruned,
    shared_settings,
    transform,
    transform_each,
    transform_values,
)
from fastbag.model.tree_settings import TreeSettings
from fastbag.sweep.plan import GridCandidate
from fastbag.sweep.wrappers import Params, configure
from fastbag.training.growing import TreeLearner
from fastbag.training.trainer import Trainer


@dataclass(frozen=True)
class Branch:
    """Candidates that one walk can score, since they differ only in depth and number of trees."""

    model: FittedModel
    spec: TreeSettings | None  # None for members that are not compiled.
    by_depth: dict[int, list[int]]

    def at_depth(self, depth: int) -> FittedModel:
        if self.spec is None:
            return self.model
        return transformed(self.model, self.spec, replace(self.spec, max_depth=depth))


def loosened(
    trainer: Trainer, shapes: Sequence[Params], counts: Iterable[int]
) -> tuple[Trainer, list[TreeSettings]]:
    """Return the trainer of one fit for all these, and each shape's settings if it is compiled."""
    settings, learner, specs = trainer.settings, trainer.settings.learner, []
    if isinstance(learner, TreeLearner):
        specs = [
            replace(learner.settings, **shape).resolved(trainer.dataset.n_rows) for shape in shapes
        ]
        learner = TreeLearner(shared_settings(specs), prunable=True)
    sampling = replace(settings.sampling, n_members=int(max(counts)))
    return trainer.with_settings(replace(settings, learner=learner, sampling=sampling)), specs


class SharedFit:
    """Fits, when it is made, the loosest model that some candidates need."""

    def __init__(
        self,
        estimator: BaggedEnsemble,
        trainer: Trainer,
        shapes: Sequence[Params],
        candidates: Sequence[GridCandidate],
    ) -> None:
        self.estimator, self.candidates = estimator, candidates
        counts = (candidate.trees for candidate in candidates)
        self._trainer, self._specs = loosened(trainer, shapes, counts)
        self.model, self.n_jobs = self._trainer.fit_model(), trainer.settings.n_jobs

    def branches(self) -> Iterator[Branch]:
        if not self._specs:
            yield Branch(self.model, None, {NO_DEPTH_LIMIT: list(range(len(self.candidates)))})
            return
        shared = shared_settings(self._specs)
        # A walk can stop at any depth, but that gives the shallower tree only if none is pruned.
        stems = [
            spec if is_pruned(spec) else replace(spec, max_depth=shared.max_depth)
            for spec in self._specs
        ]
        keys = [*map(transform_values, stems)]
        groups: dict[Any, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, candidate in enumerate(self.candidates):
            groups[keys[candidate.shape]][self._specs[candidate.shape].max_depth].append(index)
        distinct = dict(zip(keys, stems, strict=True))
        forest = self.model.require_forest("Sharing")
        for stem, cut in transform_each(forest, shared, list(distinct.values())):
            yield Branch(replace(self.model, members=cut), stem, groups[transform_values(stem)])

    def estimator_of(
        self, candidate: GridCandidate, model: FittedModel, n_trees: int
    ) -> BaggedEnsemble:
        """Return a candidate's estimator with this many trees, from the model of its shape."""
        finished = self._trainer.finish(model.first(n_trees))
        return set_model(configure(self.estimator, candidate.params), finished)


def transformed(model: FittedModel, present: TreeSettings, wanted: TreeSettings) -> FittedModel:
    return replace(model, members=transform(model.require_forest("Sharing"), present, wanted))
