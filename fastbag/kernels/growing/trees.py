"""The kernel that grows a batch of trees, and what it requires of a grower.

There are two growers, which give the same trees. The general one in `grow.py` serves every fit, and
the one in `gini/` is faster for most classifiers.
"""

from typing import NamedTuple, Protocol

import numpy as np

from fastbag.kernels.criteria.summary import Criterion
from fastbag.kernels.growing.sparse_values import SparseValueBuffer
from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I32, I64, U32, U64, GrowthRules, RankTiles, as_int
from fastbag.kernels.level_sets import ListBuffer
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import TreeNodes


class TrainingArrays(NamedTuple):
    """The training set, in the form that the grower reads."""

    tiles: RankTiles  # Empty if the splitter reads X in another form.
    X: Matrix
    weights: F64  # By row: its weight in the criterion. Empty if all weights are equal.
    criterion: Criterion


class TreeBatch(NamedTuple):
    """The trees to grow, with an element or a row for each. The last four fields are outputs."""

    keys: U64  # The random key of the root.
    counts: I32  # Shape (trees, rows): how often each row was drawn.
    features: U32  # Shape (trees, pool size): the features that the tree may use.
    sizes: I64  # The number of nodes.
    depths: I64
    value_ends: I64  # The size of the `SparseValueBuffer` once the tree is finished.
    list_ends: I64  # The same for the level lists.


class TreeBuffers(NamedTuple):
    """The buffers to which finished trees are written."""

    trees: TreeNodes
    sparse_values: SparseValueBuffer
    level_lists: ListBuffer


class TreeTask(NamedTuple):
    """One tree of a `TreeBatch`, and where it goes."""

    key: np.uint64
    counts: I32
    features: U32
    out: TreeNodes  # From the tree's root on.
    sparse_values: SparseValueBuffer
    root: int  # The number of the root among the nodes of the batch.
    level_lists: ListBuffer  # From the tree's first list on.


class TreeGrower(Protocol):
    """A method of growing trees, together with one thread's buffers for it."""

    def grow_tree(
        self, data: TrainingArrays, rules: GrowthRules, task: TreeTask
    ) -> tuple[int, int]:
        """Grow a tree, and return its node count and depth.

        The count is 0 if a buffer is full or the fit was cancelled.
        """


@inline
def nodes_from(trees: TreeNodes, root: int) -> TreeNodes:
    """Return views of the node arrays that begin at `root`."""
    return TreeNodes(
        trees.nodes[root:],
        trees.values[root:],
        trees.sizes[root:],
        trees.weights[root:],
        trees.impurities[root:],
        trees.close_sides[root:],
    )


@kernel
def grow_trees(
    data: TrainingArrays,
    rules: GrowthRules,
    grower: TreeGrower,
    batch: TreeBatch,
    buffers: TreeBuffers,
) -> int:
    """Grow a batch of trees into `buffers`, end to end, and return how many were finished.

    That is fewer than asked for if a buffer is full or the fit was cancelled. The outputs in
    `batch` are filled in for the finished trees.
    """
    root, n_listed, lists = as_int(0), as_int(0), buffers.level_lists
    for tree in range(len(batch.keys)):
        if root == len(buffers.trees.nodes):
            return tree
        lists.size[0] = 0
        task = TreeTask(
            key=batch.keys[tree],
            counts=batch.counts[tree],
            features=batch.features[tree],
            out=nodes_from(buffers.trees, root),
            sparse_values=buffers.sparse_values,
            root=root,
            level_lists=ListBuffer(lists.values[n_listed:], lists.size),
        )
        size, depth = grower.grow_tree(data, rules, task)
        if size == 0:
            return tree
        batch.sizes[tree], batch.depths[tree] = size, depth
        batch.value_ends[tree] = buffers.sparse_values.size[0]
        batch.list_ends[tree] = n_listed = n_listed + lists.size[0]
        root += size
    return len(batch.keys)
