"""Express the sum of a forest's trees with ONNX's `TreeEnsemble` operator.

A leaf of that operator can add only one number to one *target*, which is a column of its result.
That is enough if no leaf has more than one non-zero value, as with one regression output or pure
leaves. Otherwise each tree gets a target of its own, and its leaves return an index. Further
operators then look up the values of those leaves and sum them. Trees with set splits find their
leaves through `onnx_traversal.py` instead.
"""

from collections.abc import Callable

import numpy as np
from onnx import numpy_helper
from scipy import sparse

from fastbag.export.onnx_graph import ML_DOMAIN, Graph
from fastbag.export.onnx_traversal import find_leaves
from fastbag.kernels.layout import F64, I64
from fastbag.model.forest import Forest

_MAX_BYTES = 2**31 - 1  # The size limit of a protocol buffer.
_BYTES_PER_NODE, _BYTES_PER_ENTRY = 28, 16  # Upper bounds.
_AGGREGATE_SUM, _BRANCH_LEQ = 1, 0  # As `TreeEnsemble` numbers its options.
_MIN_DENSITY = 1 / 4  # From this share of non-zeros on, leaf values are stored as a dense table.
_CELLS_PER_BLOCK = 1 << 21  # The limit on rows × trees × values per leaf in one block.


def sum_of_trees(graph: Graph, forest: Forest, X: str) -> str:
    """Return the sum of the trees' predictions, as an (n_rows, n_values) tensor."""
    values = _leaf_values(forest)
    lengths, n_values = np.diff(values.indptr), forest.n_values
    has_sets = forest.has_set_splits
    if lengths.max() <= 1 and not has_sets:
        _check_size(graph, forest, 0)
        targets = np.zeros(len(lengths), np.int64)
        targets[lengths > 0] = values.indices
        return _tree_ensemble(graph, forest, X, values.sum(axis=1), targets, n_values)
    is_dense = values.nnz >= _MIN_DENSITY * len(lengths) * n_values
    n_entries = len(lengths) * n_values // 2 if is_dense else values.nnz + len(lengths)
    if has_sets:  # Each node has a leaf index too, and each value of a set an entry.
        n_entries += forest.n_nodes // 2 + len(forest.level_sets().values)
    _check_size(graph, forest, n_entries)
    indices, sum_leaves = (_dense_lookup if is_dense else _sparse_lookup)(graph, values)
    is_leaf = ~forest.children()[1]
    trees = forest.tree_indices()[is_leaf]

    def sum_block(rows: str) -> str:
        if has_sets:
            by_node = indices[np.cumsum(is_leaf) - 1]
            return sum_leaves(graph("Gather", by_node, find_leaves(graph, forest, rows)))
        leaves = _tree_ensemble(graph, forest, rows, indices.astype(np.float64), trees, len(forest))
        return sum_leaves(graph.as_int64(leaves))

    cells_per_row = len(forest) * int(n_values if is_dense else lengths.max())
    return _in_blocks(graph, X, _CELLS_PER_BLOCK // cells_per_row + 1, n_values, sum_block)


def _leaf_values(forest: Forest) -> sparse.csr_array:
    """Return the predictions of all leaves, as an (n_leaves, n_values) matrix."""
    is_leaf = ~forest.children()[1]
    if forest.shrinkage.any() or not forest.sparse_values.n_values:
        return sparse.csr_array(forest.values()[is_leaf])
    lengths, class_indices, shares = forest.sparse_values.keep_nodes(is_leaf).entries()
    starts = np.append(0, np.cumsum(lengths[is_leaf]))
    return sparse.csr_array((shares, class_indices, starts), (len(starts) - 1, forest.n_values))


def _check_size(graph: Graph, forest: Forest, n_entries: int) -> None:
    """Raise if the graph may not fit in a file, with these trees and a table of `n_entries`."""
    graph.tree_bytes += forest.n_nodes * _BYTES_PER_NODE + n_entries * _BYTES_PER_ENTRY
    if (size := graph.tree_bytes) > _MAX_BYTES:
        raise ValueError(
            f"An ONNX file holds 2 GB, but this model may take {size / 2**30:,.1f}. Fit fewer or "
            "smaller trees."
        )


def _dense_lookup(graph: Graph, values: sparse.csr_array) -> tuple[I64, Callable[[str], str]]:
    """Store the distinct rows of the leaf values as a dense table.

    Return each leaf's index in the table, and a function that turns an (n_rows, n_trees) tensor of
    such indices into the (n_rows, n_values) sums.
    """
    dense = values.toarray()
    as_bytes = dense.view(f"V{dense[0].nbytes}").ravel()  # Bytes sort much faster than rows do.
    _, firsts, indices = np.unique(as_bytes, return_index=True, return_inverse=True)

    def sum_leaves(leaves: str) -> str:
        return graph("ReduceSum", graph("Gather", dense[firsts], leaves), [1], keepdims=0)

    return indices, sum_leaves


def _sparse_lookup(graph: Graph, values: sparse.csr_array) -> tuple[I64, Callable[[str], str]]:
    """Store the leaf values in CSR format, and return the same two things as `_dense_lookup`.

    Each leaf gets a last entry of zero. The graph repeats it to pad all leaves to the same length.
    """
    columns = np.insert(values.indices, values.indptr[1:], 0).astype(np.int64)
    data = np.insert(values.data, values.indptr[1:], 0)
    indices = np.arange(values.shape[0])
    starts, ends = values.indptr[:-1] + indices, values.indptr[1:] + indices

    def sum_leaves(leaves: str) -> str:
        leaves = graph("Unsqueeze", leaves, [2])
        entries = graph("Add", graph("Gather", starts, leaves), np.arange((ends - starts).max()))
        entries = graph("Flatten", graph("Min", entries, graph("Gather", ends, leaves)))
        shape = graph("Concat", graph("Shape", entries, end=1), [values.shape[1]], axis=0)
        updates = graph("Gather", columns, entries), graph("Gather", data, entries)
        zeros = graph("Expand", 0.0, shape)
        return graph("ScatterElements", zeros, *updates, axis=1, reduction="add")

    return indices, sum_leaves


def _in_blocks(graph: Graph, X: str, size: int, n_values: int, apply: Callable[[str], str]) -> str:
    """Apply a function to blocks of at most `size` rows of X, so that its memory stays bounded.

    `Scan` needs blocks of equal length, so X is padded and the extra results are dropped.
    """
    n_rows = graph("Shape", X, end=1)
    n_blocks = graph("Add", graph("Div", n_rows, size), 1)
    rounded_up = graph("Add", n_rows, graph("Sub", n_blocks, 1))
    length = graph("Max", graph("Div", rounded_up, n_blocks), 1)
    padding = graph("Sub", graph("Mul", n_blocks, length), n_rows)
    padded = graph("Pad", X, graph("Concat", [0, 0], padding, [0], axis=0))
    shape = graph("Concat", n_blocks, length, graph("Shape", X, start=1), axis=0)
    results = graph.scan(graph("Reshape", padded, shape), apply)
    return graph("Slice", graph("Reshape", results, [-1, n_values]), [0], n_rows)


def _tree_ensemble(
    graph: Graph, forest: Forest, X: str, weights: F64, targets: I64, n_targets: int
) -> str:
    """Add a `TreeEnsemble` in which each leaf adds its weight to its target, and return its result.

    Every tree needs a split, so a tree of one leaf gets a split that leads to it on both sides.

    ONNX numbers splits and leaves separately. Before version 1.24, ONNX Runtime mistakes a root for
    a leaf if its two children have the same ID, as a split and a leaf can. To prevent that, the
    first split IDs go to the roots, and the first leaf IDs to one spare leaf for each tree. If a
    root has a leaf as a child, the spare leaf is a copy that replaces it. The other child cannot
    have the same ID, because it is neither a root nor a spare leaf.
    """
    (lefts, is_split), roots = forest.children(), forest.roots
    other_splits = np.setdiff1d(np.flatnonzero(is_split), roots, assume_unique=True)
    splits, leaves = np.append(roots, other_splits), np.flatnonzero(~is_split)
    ids = np.empty(forest.n_nodes, np.int64)
    ids[splits] = np.arange(len(splits))
    ids[leaves] = len(roots) + np.arange(len(leaves))
    children = np.array([lefts[splits], (lefts + is_split)[splits]])
    child_ids, is_leaf, trees = ids[children], ~is_split[children], np.arange(len(roots))
    side = np.where(is_leaf[0, trees], 0, 1)  # The child of each root that may be replaced.
    is_replaced = is_leaf[side, trees]
    spare_leaves = np.where(is_replaced, child_ids[side, trees] - len(roots), 0)
    leaf_order = np.append(spare_leaves, np.arange(len(leaves)))
    child_ids[side[is_replaced], trees[is_replaced]] = trees[is_replaced]
    return graph(
        "TreeEnsemble",
        X,
        domain=ML_DOMAIN,
        aggregate_function=_AGGREGATE_SUM,
        n_targets=n_targets,
        tree_roots=trees.tolist(),
        nodes_featureids=forest.features()[splits].tolist(),
        nodes_modes=numpy_helper.from_array(np.full(len(splits), _BRANCH_LEQ, np.uint8)),
        nodes_splits=numpy_helper.from_array(forest.thresholds()[splits]),
        nodes_missing_value_tracks_true=(~forest.missing_right()[splits]).astype(int).tolist(),
        nodes_truenodeids=child_ids[0].tolist(),
        nodes_trueleafs=is_leaf[0].astype(int).tolist(),
        nodes_falsenodeids=child_ids[1].tolist(),
        nodes_falseleafs=is_leaf[1].astype(int).tolist(),
        leaf_targetids=targets[leaf_order].tolist(),
        leaf_weights=numpy_helper.from_array(weights[leaf_order]),
    )
