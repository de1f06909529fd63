"""The members of bagged boosting, each of which is a linear term plus a sum of regression trees.

A classifier's members predict *scores*: least-squares estimates of the class probabilities, which
add up to 1 but can lie outside [0, 1]. The model's calibration turns their mean into probabilities.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastbag.data.arrays import EncodedX
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.forest import Forest
from fastbag.model.linear_term import LinearTerm
from fastbag.model.members import Members

# A member keeps this many rounds after the one with the lowest out-of-bag error. That error is low
# partly by chance, so stopping right at it would flatter the score (benchmarks/validation.py).
_ROUNDS_AFTER_BEST = 3
LINEAR_ARRAYS = ("features", "lowest", "highest", "means", "deviations", "coefficients",
                 "intercepts", "root_gains")  # fmt: skip


class BoostedSequence(NamedTuple):
    """One member. The values of its trees have already been multiplied by the learning rate.

    `is_best` says for each round whether its out-of-bag error was the lowest so far. It is all
    true without early stopping, and in a model that was read from a file.
    """

    linear_term: LinearTerm
    trees: Forest
    is_best: Array

    def stopped(self, max_rounds: int) -> "BoostedSequence":
        """Return the member that a fit with at most this many rounds would have given."""
        best = np.flatnonzero(self.is_best[:max_rounds]).max(initial=-1) + 1
        n_rounds = min(max_rounds, best + _ROUNDS_AFTER_BEST, len(self.trees))
        return self._replace(trees=self.trees[0:n_rounds], is_best=self.is_best[:n_rounds])

    def predict(self, X: EncodedX, n_jobs: int | None) -> F64:
        predictions = self.linear_term.predict(X)
        self.trees.add_predictions(predictions, X, slice(0, len(self.trees)), n_jobs)
        return predictions


class BoostedMembers(Members):
    """Boosted sequences of trees, one for each bag."""

    engine = Forest.engine

    def __init__(self, sequences: Sequence[BoostedSequence], learning_rate: float) -> None:
        self.sequences, self.learning_rate = tuple(sequences), learning_rate
        self.n_values = sequences[0].trees.n_values

    def __len__(self) -> int:
        return len(self.sequences)

    def __getitem__(self, members: slice) -> "BoostedMembers":
        return BoostedMembers(self.sequences[members], self.learning_rate)

    def concatenate(self, later: "BoostedMembers", n_jobs: int | None) -> "BoostedMembers":
        return BoostedMembers(self.sequences + later.sequences, self.learning_rate)

    def stopped(self, max_rounds: int) -> "BoostedMembers":
        """Return the members that a fit with at most this many rounds would have given."""
        return BoostedMembers([s.stopped(max_rounds) for s in self.sequences], self.learning_rate)

    @property
    def n_rounds(self) -> I64:
        """The number of trees in each member."""
        return np.array([len(sequence.trees) for sequence in self.sequences], np.int64)

    @property
    def n_nodes(self) -> int:
        return sum(sequence.trees.n_nodes for sequence in self.sequences)

    @cached_property
    def trees(self) -> Forest:
        """The trees of all members, in order."""
        return Forest.join([sequence.trees for sequence in self.sequences], n_jobs=1)

    @property
    def linear_terms(self) -> list[LinearTerm]:
        return [sequence.linear_term for sequence in self.sequences]

    def add_predictions(self, sums: F64, X: EncodedX, members: slice, n_jobs: int | None) -> None:
        for sequence in self.sequences[members]:
            sums += sequence.predict(X, n_jobs)

    def leaves(self, X: EncodedX, n_jobs: int | None) -> I64:
        return self.trees.leaves(X, n_jobs)

    def decision_paths(self, X: EncodedX, n_jobs: int | None) -> tuple[sparse.csr_array, I64]:
        return self.trees.decision_paths(X, n_jobs)

    def feature_importances(self, n_features: int) -> F64:
        shares = np.sum([self._gain_shares(s, n_features) for s in self.sequences], axis=0)
        return np.asarray(shares / (shares.sum() or 1.0))

    def _gain_shares(self, sequence: BoostedSequence, n_features: int) -> F64:
        """Return each feature's share of the reduction in one member's training error.

        A step of `rate` times a tree with the gain g lowers the error by `rate * (2 - rate) * g`.
        The stored trees are already scaled by the rate, so their own gains are `rate**2 * g`.
        """
        term, trees = sequence.linear_term, sequence.trees
        node_gains, scales = trees.split_gains()
        unit = max(scales.max(), term.root_gains.max(initial=0))
        factors = (scales / unit) ** 2 / trees.weights[trees.roots] * (2 / self.learning_rate - 1)
        gains = np.bincount(
            trees.features(), node_gains * factors[trees.tree_indices()], n_features
        )
        gains[term.features] += (term.root_gains / unit) ** 2
        return np.asarray(gains / (gains.sum() or 1.0))

    def describe(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = {f"boosting/{key}": array for key, array in self.trees.describe()[1].items()}
        terms = self.linear_terms
        for name, parts in zip(LINEAR_ARRAYS, zip(*terms, strict=True), strict=True):
            arrays[f"boosting/linear/{name}"] = np.concatenate(parts)
        arrays["boosting/linear/sizes"] = np.array([len(term.features) for term in terms], np.int64)
        arrays["boosting/rounds"] = self.n_rounds
        return {"learning_rate": self.learning_rate}, arrays


# Members whose predictions add up to the sum of their `trees` and their `linear_terms`. SHAP values
# and exports need to know no more about them.
CompiledMembers = Forest | BoostedMembers
