"""A forest in ONNX, where a leaf of `TreeEnsemble` can add only one number to one target."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import numpy_helper
from scipy import sparse

from fastbag.export.onnx_graph import ML, Graph
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.forest import Forest

_MOST_BYTES = 2**31 - 1  # Of a protocol buffer.
_BYTES_PER_NODE, _BYTES_PER_ENTRY = 28, 16  # At most.
_SUM, _AT_OR_BELOW = 1, 0
_DENSE_SHARE = 1 / 4  # From this share of non-zeros on, leaf values are stored with their zeros.
_CELLS_PER_BLOCK = 1 << 21  # Rows times trees times a leaf's values.


def sum_of_trees(graph: Graph, forest: Forest, X: str) -> str:
    """Return the (rows, channels) sums of the trees' predictions."""
    values = _leaf_values(forest)
    lengths, width = np.diff(values.indptr), forest.n_values
    if lengths.max() <= 1:
        _check_size(forest, 0)
        targets = np.zeros(len(lengths), np.int64)
        targets[lengths > 0] = values.indices
        return _tree_ensemble(graph, forest, X, values.sum(axis=1), targets, width)
    is_dense = values.nnz >= _DENSE_SHARE * len(lengths) * width
    _check_size(forest, len(lengths) * width // 2 if is_dense else values.nnz + len(lengths))
    numbers, add_up = (_from_table if is_dense else _from_lists)(graph, values)
    trees = forest.owners()[~forest.children()[1]]

    def of_block(rows: str) -> str:
        """Each tree has a target of its own, which gets the number of its leaf's values."""
        found = _tree_ensemble(graph, forest, rows, numbers.astype(np.float64), trees, len(forest))
        return add_up(graph.as_integers(found))

    per_row = len(forest) * int(width if is_dense else lengths.max())
    return _in_blocks(graph, X, _CELLS_PER_BLOCK // per_row + 1, width, of_block)


def _leaf_values(forest: Forest) -> Any:
    leaves = ~forest.children()[1]
    if forest.shrinkage.any() or not forest.sparse_values.n_values:
        return sparse.csr_array(forest.values()[leaves])
    lengths, channels, shares = forest.sparse_values.only(leaves).plain()
    starts = np.append(0, np.cumsum(lengths[leaves]))
    return sparse.csr_array((shares, channels, starts), (len(starts) - 1, forest.n_values))


def _check_size(forest: Forest, n_entries: int) -> None:
    if (size := forest.n_nodes * _BYTES_PER_NODE + n_entries * _BYTES_PER_ENTRY) > _MOST_BYTES:
        raise ValueError(
            f"An ONNX file holds 2 GB, but this model may take {size / 2**30:,.1f}. Fit fewer or "
            "smaller trees."
        )


def _from_table(graph: Graph, values: Any) -> tuple[I64, Callable[[str], str]]:
    """Return each leaf's row in a table, and a function that sums (rows, trees) of those."""
    dense = values.toarray()
    as_bytes = dense.view(f"V{dense[0].nbytes}").ravel()  # These sort far sooner than rows do.
    _, firsts, numbers = np.unique(as_bytes, return_index=True, return_inverse=True)
    return numbers, lambda at: graph(
        "ReduceSum", graph("Gather", dense[firsts], at), [1], keepdims=0
    )


def _from_lists(graph: Graph, values: Any) -> tuple[I64, Callable[[str], str]]:
    """The same for lists of classes. Each ends in a share of zero, which pads it to the longest."""
    channels = np.insert(values.indices, values.indptr[1:], 0).astype(np.int64)
    shares = np.insert(values.data, values.indptr[1:], 0)
    numbers = np.arange(values.shape[0])
    starts, ends = values.indptr[:-1] + numbers, values.indptr[1:] + numbers

    def add_up(leaves: str) -> str:
        leaves = graph("Unsqueeze", leaves, [2])
        at = graph("Add", graph("Gather", starts, leaves), np.arange((ends - starts).max()))
        at = graph("Flatten", graph("Min", at, graph("Gather", ends, leaves)))
        shape = graph("Concat", graph("Shape", at, end=1), [values.shape[1]], axis=0)
        terms = graph("Gather", channels, at), graph("Gather", shares, at)
        return graph(
            "ScatterElements", graph("Expand", 0.0, shape), *terms, axis=1, reduction="add"
        )

    return numbers, add_up


def _in_blocks(graph: Graph, X: str, size: int, width: int, work: Callable[[str], str]) -> str:
    """Apply `work` to equal blocks of at most `size` rows, so that its memory stays bounded."""
    n_rows = graph("Shape", X, end=1)
    n_blocks = graph("Add", graph("Div", n_rows, size), 1)
    length = graph(
        "Max", graph("Div", graph("Add", n_rows, graph("Sub", n_blocks, 1)), n_blocks), 1
    )
    padding = graph("Sub", graph("Mul", n_blocks, length), n_rows)
    padded = graph("Pad", X, graph("Concat", [0, 0], padding, [0], axis=0))
    blocks = graph(
        "Reshape", padded, graph("Concat", n_blocks, length, graph("Shape", X, start=1), axis=0)
    )
    found = graph("Reshape", graph.scan(blocks, work), [-1, width])
    return graph("Slice", found, [0], n_rows)


def _tree_ensemble(
    graph: Graph, forest: Forest, X: str, weights: F64, targets: I64, n_targets: int
) -> str:
    """Return the sums of the leaves' weights, each in the column of its target.

    ONNX numbers splits and leaves apart. ONNX Runtime before 1.24 takes a root for a leaf if its
    children have the same number. So the first splits are the roots, and the first leaves are
    spare ones, one for each tree. No other split or leaf can then have a spare leaf's number.
    """
    (lefts, splits), roots = forest.children(), forest.roots
    inner = np.setdiff1d(np.flatnonzero(splits), roots, assume_unique=True)
    listed, leaves = np.append(roots, inner), np.flatnonzero(~splits)
    numbers = np.empty(forest.n_nodes, np.int64)
    numbers[listed] = np.arange(len(listed))
    numbers[leaves] = len(roots) + np.arange(len(leaves))
    # A tree needs a split, so a lone leaf gets one that leads to it both ways.
    children = np.array([lefts[listed], (lefts + splits)[listed]])
    ids, trees = numbers[children], np.arange(len(roots))
    # A spare leaf is a copy that takes the place of a root's child, if either is a leaf.
    side = splits[children[0, trees]].astype(np.intp)
    is_leaf = ~splits[children[side, trees]]
    copied = np.append(np.where(is_leaf, ids[side, trees] - len(roots), 0), np.arange(len(leaves)))
    ids[side[is_leaf], trees[is_leaf]] = trees[is_leaf]
    return graph(
        "TreeEnsemble",
        X,
        domain=ML,
        aggregate_function=_SUM,
        n_targets=n_targets,
        tree_roots=trees.tolist(),
        nodes_featureids=forest.features()[listed].tolist(),
        nodes_modes=numpy_helper.from_array(np.full(len(listed), _AT_OR_BELOW, np.uint8)),
        nodes_splits=numpy_helper.from_array(forest.thresholds()[listed]),
        nodes_missing_value_tracks_true=_flags(~forest.missing_right()[listed]),
        nodes_truenodeids=ids[0].tolist(),
        nodes_trueleafs=_flags(~splits[children[0]]),
        nodes_falsenodeids=ids[1].tolist(),
        nodes_falseleafs=_flags(~splits[children[1]]),
        leaf_targetids=targets[copied].tolist(),
        leaf_weights=numpy_helper.from_array(weights[copied]),
    )


def _flags(marked: Array) -> list[int]:
    return list(marked.astype(int).tolist())
