"""What each tree loses on its out-of-bag rows when one column is taken from another row."""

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
    of_classes: bool
    sources: I64  # By feature: its input column. Those of one column are swapped together.


class Shuffle(NamedTuple):
    """One tree's view of a block of rows."""

    first: int
    counts: I32  # By row of the table: the tree's bag.
    donors: I64  # By row of the block: where its shuffled values come from.
    last_rows: I64  # By column: the last row for which it was swapped. It starts as -1.


@inline
def loss(tree: Paths, leaf: np.uint32, truth: F64, of_classes: bool) -> float:
    """Return the squared distance of a leaf's prediction from the truth, but for a constant.

    For classes, `truth` holds each output's channel.
    """
    node, total = tree.roots[0] + leaf, 0.0
    for channel in range(tree.values.shape[1]):
        total += (tree.values[node, channel] - (0.0 if of_classes else truth[channel])) ** 2
    if is_listed(tree):
        starts, channels, shares = tree.lists
        for entry in range(starts[node], starts[node + 1]):
            total += shares[entry] ** 2
            for output in range(len(truth)):
                total -= 2 * shares[entry] * (channels[entry] == truth[output])
    elif of_classes:
        for output in range(len(truth)):
            total -= 2 * tree.values[node, int(truth[output])]
    return total


@kernel
def add_permuted_losses(tree: Paths, table: Table, shuffle: Shuffle, rises: F64) -> None:
    """Add one tree's rise in loss to `rises`, which is (rows of the block, columns).

    A row is walked again only from the first node at which the donor's value takes the other
    side, so features off its path cost nothing.
    """
    nodes = tree.nodes[tree.roots[0] :]
    X, targets, of_classes, sources = table
    for offset in range(len(rises)):
        row, donor = shuffle.first + offset, shuffle.donors[offset]
        if shuffle.counts[row]:
            continue
        leaf = np.uint32(0)
        while nodes[leaf]["left"] != leaf:
            leaf = step(nodes[leaf], X.cell(row, feature_of(nodes[leaf])))
        usual = loss(tree, leaf, targets[row], of_classes)
        here = np.uint32(0)
        while here != leaf:
            feature = feature_of(nodes[here])
            other = step(nodes[here], X.cell(donor, feature))
            here = step(nodes[here], X.cell(row, feature))
            column = sources[feature]
            if other != here and shuffle.last_rows[column] != row:
                shuffle.last_rows[column] = row
                while nodes[other]["left"] != other:
                    tested = feature_of(nodes[other])
                    giver = where(sources[tested] == column, donor, row)
                    other = step(nodes[other], X.cell(giver, tested))
                rises[offset, column] += loss(tree, other, targets[row], of_classes) - usual
