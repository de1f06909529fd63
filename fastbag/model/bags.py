"""Bags as recipes: any tree's draw can be made again from the seed, so none is stored."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastbag.data.arrays import readonly, slices
from fastbag.kernels.layout import F64, I32, I64, U32, U64
from fastbag.kernels.sampling.bootstrap import draw_distinct, draw_uniform, draw_weighted
from fastbag.kernels.sampling.hashing import random_bits

# The independent random streams of a fit. Strata take one each, from `ROW_STREAM` up.
NODE_STREAM, FEATURE_STREAM, SHUFFLE_STREAM, ROW_STREAM = range(4)
_COUNTS_PER_BATCH = 1 << 22


def hash_bits(keys: U64, indices: Any) -> U64:
    """Return the kernels' random bits for arrays of keys and indices."""
    hashed: Any = random_bits.py_func  # type: ignore[attr-defined]
    return np.asarray(hashed(keys, np.atleast_1d(indices)))


def tree_keys(seed: int, stream: int, trees: slice) -> U64:
    """Return a random key for each tree, which depends on nothing but these three."""
    key = hash_bits(np.array([seed], np.uint64), stream)
    return hash_bits(key, np.arange(trees.start, trees.stop))


class Stratum(NamedTuple):
    """Units that are drawn from together."""

    units: I64 | slice
    size: int
    draws: int
    cumulative: F64 | None
    guide: U32 | None

    @classmethod
    def of(cls, units: I64 | int, draws: int, odds: F64 | None = None) -> "Stratum":
        """Make one from the units' indices, or from their number if it holds them all."""
        selection, size = (slice(None), units) if isinstance(units, int) else (units, len(units))
        stratum = cls(selection, size, draws, None, None)
        if odds is None or odds.min() == odds.max():
            return stratum
        cumulative = np.cumsum(odds)
        return stratum.weighted(cumulative / cumulative[-1])

    def weighted(self, cumulative: F64) -> "Stratum":
        steps = 1 << self.size.bit_length()
        guide = np.searchsorted(cumulative, np.arange(steps) / steps, side="right")
        return self._replace(cumulative=cumulative, guide=guide.astype(np.uint32))

    def draw(self, keys: U64, replace: bool) -> I32:
        counts = np.zeros((len(keys), self.size), np.int32)
        if self.cumulative is not None:
            draw_weighted(keys, self.draws, readonly(self.cumulative), readonly(self.guide), counts)
        elif replace:
            draw_uniform(keys, self.draws, counts)
        elif self.draws == self.size:
            counts += 1
        else:
            draw_distinct(keys, self.draws, counts)
        return counts


@dataclass(frozen=True, eq=False)
class BagSampler:
    """How many times each tree draws each row, or each feature."""

    seed: int
    n_units: int
    strata: list[Stratum] = field(default_factory=list)
    replace: bool = True
    groups: I64 | None = None  # Each row's unit, if whole groups are drawn.
    given: I32 | None = None  # (trees, rows): counts that replace the draw.
    stream: int = ROW_STREAM

    @classmethod
    def whole(cls, n_units: int) -> "BagSampler":
        """Return bags that hold every unit once."""
        return cls(0, n_units, [Stratum.of(n_units, n_units)], replace=False)

    def counts(self, trees: slice) -> I32:
        """Return the frozen (trees, rows) counts of some trees."""
        if self.given is not None:
            return readonly(self.given[trees])
        drawn = [
            stratum.draw(tree_keys(self.seed, self.stream + number, trees), self.replace)
            for number, stratum in enumerate(self.strata)
        ]
        counts = drawn[0]
        if self.strata[0].size < self.n_units:
            counts = np.zeros((len(counts), self.n_units), np.int32)
            for stratum, part in zip(self.strata, drawn, strict=True):
                counts[:, stratum.units] = part
        return readonly(counts if self.groups is None else counts.take(self.groups, axis=1))

    def counts_of(self, trees: slice, rows: I64) -> I32:
        """Return the counts of some rows, in memory that follows their number."""
        batches = slices(trees.stop, max(_COUNTS_PER_BATCH // self.n_rows, 1), trees.start)
        return np.concatenate([self.counts(batch).take(rows, axis=1) for batch in batches])

    def of_rows(self, rows: I64) -> "BagSampler":
        if self.given is not None:
            return dataclasses.replace(self, n_units=len(rows), given=self.given.take(rows, axis=1))
        return dataclasses.replace(self, groups=rows if self.groups is None else self.groups[rows])

    @property
    def n_rows(self) -> int:
        return self.n_units if self.groups is None else len(self.groups)

    @property
    def is_partial(self) -> bool:
        """Whether a bag has fewer draws than there are units."""
        return sum(stratum.draws for stratum in self.strata) < self.n_units

    def most_rows(self) -> int:
        """Return a number that no bag's counts add up to more than."""
        if self.given is not None:
            return int(self.given.sum(axis=1).max())
        draws = sum(stratum.draws for stratum in self.strata)
        return draws if self.groups is None else draws * int(np.bincount(self.groups).max())

    def rates(self) -> F64 | None:
        """Return each row's expected draws, or None if the draw favours no row."""
        if self.given is not None:
            return np.asarray(self.given.mean(axis=0))
        if len(self.strata) == 1 and self.strata[0].cumulative is None:
            return None
        rates = np.zeros(self.n_units)
        for units, size, draws, cumulative, _ in self.strata:
            rates[units] = draws * (
                1 / size if cumulative is None else np.diff(cumulative, prepend=0)
            )
        return rates if self.groups is None else rates[self.groups]

    def indices(self, tree: int) -> I64:
        """Return what one tree drew, in rising order and with repeats."""
        counts = self.counts(slice(tree, tree + 1))[0]
        return np.repeat(np.arange(len(counts)), counts)


@dataclass(frozen=True, eq=False)
class EnsembleBags:
    """The bags of a whole ensemble. Each warm start adds a part, which may have its own recipe."""

    parts: tuple[tuple[slice, BagSampler], ...] = ()

    @classmethod
    def whole(cls, n_members: int, n_units: int) -> "EnsembleBags":
        return cls().then(slice(0, n_members), BagSampler.whole(n_units))

    def first(self, count: int) -> "EnsembleBags":
        kept = [(part, bags) for part, bags in self.parts if part.start < count]
        return EnsembleBags(tuple((slice(p.start, min(p.stop, count)), bags) for p, bags in kept))

    def then(self, trees: slice, bags: BagSampler) -> "EnsembleBags":
        return EnsembleBags((*self.parts, (trees, bags)))

    def counts(self, trees: slice) -> I32:
        overlaps = [
            bags.counts(slice(max(part.start, trees.start), min(part.stop, trees.stop)))
            for part, bags in self.parts
            if part.start < trees.stop and trees.start < part.stop
        ]
        return overlaps[0] if len(overlaps) == 1 else readonly(np.concatenate(overlaps))

    def batches(self, n_members: int, most: int) -> Iterator[tuple[slice, I32]]:
        """Yield at most `most` members at a time with their counts, in bounded memory."""
        largest = max(max(bags.n_rows, bags.n_units) for _, bags in self.parts)
        size = min(most, _COUNTS_PER_BATCH // largest)
        return ((members, self.counts(members)) for members in slices(n_members, max(size, 1)))

    def of_rows(self, rows: I64) -> "EnsembleBags":
        """Return the same bags, for a matrix of only these rows."""
        return EnsembleBags(tuple((part, bags.of_rows(rows)) for part, bags in self.parts))

    def row_counts(self) -> set[int]:
        """Return how many rows the fits had."""
        return {bags.n_rows for _, bags in self.parts}

    def indices(self, tree: int) -> I64:
        return next(bags for part, bags in self.parts if tree < part.stop).indices(tree)
