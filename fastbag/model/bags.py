"""The bag of each member: its bootstrap sample or subsample (Breiman, 1996).

Bags are not stored. Random numbers are hashes of the seed, a stream and the member's index, so any
bag can be drawn again when it is needed. A bag takes the form of counts: how often each row was
drawn. A row with a count of 0 is out of bag.

The *units* of a draw are the things that are drawn. They are rows, groups of rows, or features.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastbag.data.arrays import readonly, slices
from fastbag.kernels.layout import F64, I32, I64, U32, U64, Array
from fastbag.kernels.sampling.bootstrap import draw_uniform, draw_weighted, draw_without_replacement
from fastbag.kernels.sampling.hashing import random_bits, write_tree_keys

# The independent random streams of a fit. Stratum k of the rows uses `ROW_STREAM + k`.
NODE_STREAM, FEATURE_STREAM, SHUFFLE_STREAM, ROW_STREAM = range(4)
_COUNTS_PER_BATCH = 1 << 22


def hash_bits(keys: U64, indices: Array | int) -> U64:
    """Return what the kernels' `random_bits` gives for each key and index, with broadcasting."""
    uncompiled: Any = random_bits.py_func  # type: ignore[attr-defined]
    return np.asarray(uncompiled(keys, np.atleast_1d(indices)))


def tree_keys(seed: int, stream: int, trees: slice) -> U64:
    """Return a random key for each tree. It depends only on the seed, stream and tree's index."""
    keys = np.empty(trees.stop - trees.start, np.uint64)
    write_tree_keys(np.uint64(seed), int(stream), int(trees.start), keys)
    return keys


class Stratum(NamedTuple):
    """A set of units from which each bag takes a fixed number of draws.

    Attributes
    ----------
    units, size
        The indices of the units, or `slice(None)` for all of them, and their number.
    draws
        The number of draws for each bag.
    cumulative
        The cumulative probabilities of the units, or None if they are equally likely.
    guide
        The guide table for `cumulative` (Chen and Asau, 1974). Item k is the first unit whose
        cumulative probability exceeds `k / len(guide)`, which is where a draw starts to search.
    """

    units: I64 | slice
    size: int
    draws: int
    cumulative: F64 | None = None
    guide: U32 | None = None

    @classmethod
    def of(cls, units: I64 | int, draws: int, weights: F64 | None = None) -> "Stratum":
        """Return the stratum of some units, which are drawn in proportion to any `weights`.

        `units` holds their indices, or is just their number if the stratum has them all.
        """
        selection, size = (slice(None), units) if isinstance(units, int) else (units, len(units))
        stratum = cls(selection, size, draws)
        if weights is None or weights.min() == weights.max():
            return stratum
        cumulative = np.cumsum(weights)
        return stratum.with_cumulative(cumulative / cumulative[-1])

    def with_cumulative(self, cumulative: F64) -> "Stratum":
        """Return the stratum with these cumulative probabilities, and their guide table."""
        length = 1 << self.size.bit_length()
        guide = np.searchsorted(cumulative, np.arange(length) / length, side="right")
        return self._replace(cumulative=cumulative, guide=guide.astype(np.uint32))

    def draw(self, keys: U64, replace: bool) -> I32:
        """Return the (len(keys), size) counts of one sample for each random key."""
        counts = np.zeros((len(keys), self.size), np.int32)
        if self.cumulative is not None:
            draw_weighted(keys, self.draws, readonly(self.cumulative), readonly(self.guide), counts)
        elif replace:
            draw_uniform(keys, self.draws, counts)
        elif self.draws == self.size:
            counts += 1
        else:
            draw_without_replacement(keys, self.draws, counts)
        return counts


@dataclass(frozen=True, eq=False)
class BagSampler:
    """Draws the bags of one call of `fit`.

    A sampler of features works in the same way. Its "rows" are then the features.

    Attributes
    ----------
    strata
        Disjoint sets of units. A unit that is in none of them is never drawn.
    replace
        Whether units are drawn with replacement.
    groups
        The unit of each row, if whole groups are drawn. Otherwise each row is a unit.
    fixed_counts
        An (n_trees, n_rows) array that is used in place of random draws.
    n_folds
        If it is not 0, the bags are the training sets of repeated k-fold cross-validation. Bag m
        has every unit of the strata once, except those in fold `m % n_folds`.
    """

    seed: int
    n_units: int
    strata: list[Stratum] = field(default_factory=list)
    replace: bool = True
    groups: I64 | None = None
    fixed_counts: I32 | None = None
    stream: int = ROW_STREAM
    n_folds: int = 0

    @classmethod
    def unsampled(cls, n_units: int) -> "BagSampler":
        """Return a sampler whose bags hold every unit exactly once."""
        return cls(0, n_units, [Stratum.of(n_units, n_units)], replace=False)

    def counts(self, trees: slice) -> I32:
        """Return how often some trees draw each row, as a read-only (n_trees, n_rows) array."""
        if self.fixed_counts is not None:
            return readonly(self.fixed_counts[trees])
        counts = self._fold_counts(trees) if self.n_folds else self._drawn_counts(trees)
        return readonly(counts if self.groups is None else counts.take(self.groups, axis=1))

    def _drawn_counts(self, trees: slice) -> I32:
        by_stratum = [
            stratum.draw(tree_keys(self.seed, self.stream + index, trees), self.replace)
            for index, stratum in enumerate(self.strata)
        ]
        counts = by_stratum[0]
        if self.strata[0].size < self.n_units:
            counts = np.zeros((len(counts), self.n_units), np.int32)
            for stratum, stratum_counts in zip(self.strata, by_stratum, strict=True):
                counts[:, stratum.units] = stratum_counts
        return counts

    def _fold_counts(self, members: slice) -> I32:
        """Shuffle each stratum, and deal the units of one after another into the folds in turn."""
        counts = np.zeros((members.stop - members.start, self.n_units), np.int32)
        strata = [np.arange(self.n_units)[stratum.units] for stratum in self.strata]
        for member, bag in enumerate(counts, members.start):
            repeat, fold = divmod(member, self.n_folds)
            if fold == 0 or member == members.start:
                key = tree_keys(self.seed, self.stream, slice(repeat, repeat + 1))
                order = np.concatenate([units[hash_bits(key, units).argsort()] for units in strata])
            bag[order] = 1
            bag[order[fold :: self.n_folds]] = 0
        return counts

    def counts_of_rows(self, trees: slice, rows: I64) -> I32:
        """Return `counts(trees)[:, rows]`, without holding all the counts in memory at once."""
        batches = slices(trees.stop, max(_COUNTS_PER_BATCH // self.n_rows, 1), trees.start)
        return np.concatenate([self.counts(batch).take(rows, axis=1) for batch in batches])

    def take_rows(self, rows: I64) -> "BagSampler":
        """Return a sampler of the same bags for `X[rows]`."""
        if self.fixed_counts is not None:
            counts = self.fixed_counts.take(rows, axis=1)
            return dataclasses.replace(self, n_units=len(rows), fixed_counts=counts)
        return dataclasses.replace(self, groups=rows if self.groups is None else self.groups[rows])

    @property
    def n_rows(self) -> int:
        return self.n_units if self.groups is None else len(self.groups)

    @property
    def is_subsample(self) -> bool:
        """Whether a bag has fewer draws than there are units."""
        return self.n_folds > 0 or sum(stratum.draws for stratum in self.strata) < self.n_units

    def max_bag_size(self) -> int:
        """Return an upper bound on the sum of any bag's counts."""
        if self.fixed_counts is not None:
            return int(self.fixed_counts.sum(axis=1).max())
        draws = sum(stratum.draws for stratum in self.strata)
        return draws if self.groups is None else draws * int(np.bincount(self.groups).max())

    def expected_counts(self) -> F64 | None:
        """Return each row's expected count in a bag, or None if the draw favours no row."""
        if self.fixed_counts is not None:
            return self.fixed_counts.mean(axis=0)
        if len(self.strata) == 1 and self.strata[0].cumulative is None:
            return None
        expected = np.zeros(self.n_units)
        for units, size, draws, cumulative, _ in self.strata:
            probabilities = 1 / size if cumulative is None else np.diff(cumulative, prepend=0)
            expected[units] = draws * probabilities
        return expected if self.groups is None else expected[self.groups]

    def indices(self, tree: int) -> I64:
        """Return the rows that one tree drew, in ascending order and with repeats."""
        counts = self.counts(slice(tree, tree + 1))[0]
        return np.repeat(np.arange(len(counts)), counts)


@dataclass(frozen=True, eq=False)
class EnsembleBags:
    """The bags of all members of an ensemble.

    Each of `parts` holds the members that one call of `fit` added, and their sampler. There are
    several after warm starts, which may change the sampling settings and even the rows.
    """

    parts: tuple[tuple[slice, BagSampler], ...] = ()

    def first(self, count: int) -> "EnsembleBags":
        """Return the bags of the first `count` members."""
        kept = [(part, bags) for part, bags in self.parts if part.start < count]
        return EnsembleBags(tuple((slice(p.start, min(p.stop, count)), bags) for p, bags in kept))

    def with_part(self, members: slice, sampler: BagSampler) -> "EnsembleBags":
        """Return these bags, followed by those of some new members."""
        return EnsembleBags((*self.parts, (members, sampler)))

    def counts(self, members: slice) -> I32:
        """Return how often some members draw each row, as a read-only (n_members, n_rows) array."""
        by_part = [
            sampler.counts(slice(max(part.start, members.start), min(part.stop, members.stop)))
            for part, sampler in self.parts
            if part.start < members.stop and members.start < part.stop
        ]
        return by_part[0] if len(by_part) == 1 else readonly(np.concatenate(by_part))

    def batches(self, n_members: int, max_size: int) -> Iterator[tuple[slice, I32]]:
        """Yield batches of the first `n_members` members, each with its counts.

        A batch has at most `max_size` members, and fewer if their counts would take much memory.
        """
        counts_per_member = max(max(bags.n_rows, bags.n_units) for _, bags in self.parts)
        size = min(max_size, _COUNTS_PER_BATCH // counts_per_member)
        return ((members, self.counts(members)) for members in slices(n_members, max(size, 1)))

    def of_member(self, member: int) -> "EnsembleBags":
        """Return the bag of one member, as that of an ensemble of one."""
        counts = self.counts(slice(member, member + 1))
        sampler = BagSampler(0, counts.shape[1], fixed_counts=counts)
        return EnsembleBags().with_part(slice(0, 1), sampler)

    def take_rows(self, rows: I64) -> "EnsembleBags":
        """Return the same bags for `X[rows]`."""
        return EnsembleBags(tuple((part, sampler.take_rows(rows)) for part, sampler in self.parts))

    def row_counts(self) -> set[int]:
        """Return the distinct numbers of training rows that the calls of `fit` had."""
        return {sampler.n_rows for _, sampler in self.parts}

    def indices(self, member: int) -> I64:
        """Return the rows that one member drew, in ascending order and with repeats."""
        return next(sampler for part, sampler in self.parts if member < part.stop).indices(member)
