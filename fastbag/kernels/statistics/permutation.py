"""What each tree loses on its out-of-bag rows when one feature is taken from another row."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I32, I64
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import Paths, feature_of, is_listed, step
from fastbag.kernels.vectors.lanes import where


class Table(NamedTuple):
    """The training rows."""

    X: Matrix
    targets: F64
    class_ends: I64  # By output: where its channels end. Empty for values.


class Shuffle(NamedTuple):
    """One tree's view of a block of rows."""

    first: int
    counts: I32  # By row of the table: the tree's bag.
    donors: I64  # By row of the block: where its shuffled values come from.
    last_rows: I64  # By feature: the last row for which it was swapped. It starts as -1.


@inline
def likeliest(tree: Paths, node: int, first: int, stop: int) -> int:
    """Return the first of some channels with the highest share."""
    choice, highest = first, 0.0
    if is_listed(tree):
        starts, channels, shares = tree.lists
        for entry in range(starts[node], starts[node + 1]):
            if first <= channels[entry] < stop and shares[entry] > highest:
                choice, highest = channels[entry], shares[entry]
        return choice
    return first + (tree.values[node, stop - 1] > tree.values[node, first])


@inline
def loss(tree: Paths, leaf: np.uint32, truth: F64, class_ends: I64) -> float:
    """Return the squared error, or 1 for a wrong class, as a mean over the outputs."""
    node, total = tree.roots[0] + leaf, 0.0
    for output in range(len(truth)):
        if len(class_ends) == 0:
            total += (tree.values[node, output] - truth[output]) ** 2
        else:
            first = class_ends[output - 1] if output else 0
            total += likeliest(tree, node, first, class_ends[output]) != truth[output]
    return total / len(truth)


@kernel
def add_permuted_losses(tree: Paths, table: Table, shuffle: Shuffle, rises: F64) -> None:
    """Add one tree's rise in loss to `rises`, which is (rows of the block, features).

    A row is walked again only from the first node at which the donor's value takes the other
    side, so features off its path cost nothing.
    """
    nodes = tree.nodes[tree.roots[0] :]
    X, targets, class_ends = table
    for offset in range(len(rises)):
        row, donor = shuffle.first + offset, shuffle.donors[offset]
        if shuffle.counts[row]:
            continue
        leaf = np.uint32(0)
        while nodes[leaf]["left"] != leaf:
            leaf = step(nodes[leaf], X.cell(row, feature_of(nodes[leaf])))
        usual = loss(tree, leaf, targets[row], class_ends)
        here = np.uint32(0)
        while here != leaf:
            feature = feature_of(nodes[here])
            other = step(nodes[here], X.cell(donor, feature))
            here = step(nodes[here], X.cell(row, feature))
            if other != here and shuffle.last_rows[feature] != row:
                shuffle.last_rows[feature] = row
                while nodes[other]["left"] != other:
                    tested = feature_of(nodes[other])
                    source = where(tested == feature, donor, row)
                    other = step(nodes[other], X.cell(source, tested))
                rises[offset, feature] += loss(tree, other, targets[row], class_ends) - usual
