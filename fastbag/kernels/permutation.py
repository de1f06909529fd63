"""What each tree loses on its out-of-bag rows when one feature is taken from another row."""

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.lanes import where
from fastbag.kernels.layout import F64, I32, I64, Array
from fastbag.kernels.walk import step


@inline
def loss(value: F64, truth: F64, class_ends: I64) -> float:
    """Return the squared error, or 1 for a wrong class, as a mean over the outputs."""
    total = 0.0
    for output in range(len(truth)):
        if len(class_ends) == 0:
            total += (value[output] - truth[output]) ** 2
            continue
        choice = class_ends[output - 1] if output else 0
        for label in range(choice + 1, class_ends[output]):
            choice = label if value[label] > value[choice] else choice
        total += choice != truth[output]
    return total / len(truth)


@kernel
def add_permuted_losses(
    nodes: Array,
    values: F64,
    X: Array,
    targets: F64,
    class_ends: I64,
    first: int,
    counts: I32,
    donors: I64,
    seen: I64,
    rises: F64,
) -> None:
    """Add one tree's rise in loss to `rises`, the (rows, features) block that begins at `first`.

    A row is walked again only from the first node at which the donor's value takes the other
    side, so features off its path cost nothing. `seen` starts as -1 for each feature.
    """
    for row in range(first, first + len(rises)):
        if counts[row]:
            continue
        own, donor = X[row], X[donors[row - first]]
        leaf = np.uint32(0)
        while nodes[leaf]["left"] != leaf:
            leaf = step(nodes[leaf], own[nodes[leaf]["test"] >> 1], True)
        usual = loss(values[leaf], targets[row], class_ends)
        here = np.uint32(0)
        while here != leaf:
            feature = nodes[here]["test"] >> 1
            other = step(nodes[here], donor[feature], True)
            here = step(nodes[here], own[feature], True)
            if other != here and seen[feature] != row:
                seen[feature] = row
                while nodes[other]["left"] != other:
                    tested = nodes[other]["test"] >> 1
                    source = where(tested == feature, donors[row - first], row)
                    other = step(nodes[other], X[source, tested], True)
                rises[row - first, feature] += loss(values[other], targets[row], class_ends) - usual
