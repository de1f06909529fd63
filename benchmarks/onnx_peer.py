"""A scikit-learn forest in ONNX Runtime. Leaves list only the classes that they hold."""

from collections import defaultdict
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper


def _attributes(forest: Any) -> dict[str, Any]:
    parts = defaultdict(list)
    for number, tree in enumerate(member.tree_ for member in forest):
        is_leaf, values = tree.children_left < 0, tree.value.reshape(tree.node_count, -1)
        held = (values != 0) | (values.shape[1] == 1)  # A leaf with no entry is not read as zero.
        leaves, targets = np.nonzero(held & is_leaf[:, None])
        thresholds = np.minimum(tree.threshold, np.finfo(np.float32).max)
        single = thresholds.astype(np.float32)
        single[single > thresholds] = np.nextafter(single[single > thresholds], -np.inf)
        for name, array in {
            "nodes_treeids": np.full(tree.node_count, number),
            "nodes_nodeids": np.arange(tree.node_count),
            "nodes_modes": np.array([b"BRANCH_LEQ", b"LEAF"], object)[is_leaf * 1],
            "nodes_featureids": np.maximum(tree.feature, 0),
            "nodes_values": single,
            "nodes_truenodeids": np.maximum(tree.children_left, 0),
            "nodes_falsenodeids": np.maximum(tree.children_right, 0),
            "nodes_missing_value_tracks_true": tree.missing_go_to_left,
            "target_treeids": np.full(len(leaves), number),
            "target_nodeids": leaves,
            "target_ids": targets,
            "target_weights": values[leaves, targets] / len(forest),
        }.items():
            parts[name].append(array)
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}


class OnnxForest:
    def __init__(self, forest: Any, threads: int, has_nan: bool) -> None:
        self.classifies, n_values = hasattr(forest, "classes_"), getattr(forest, "n_classes_", 1)
        node = helper.make_node(
            "TreeEnsembleRegressor", ["X"], ["y"], domain="ai.onnx.ml", n_targets=n_values
        )
        for name, array in _attributes(forest).items():
            if has_nan or "missing" not in name:  # Its traversal is faster without them.
                attribute = helper.make_attribute(name, array[:1].tolist())
                field = {"f": "floats", "O": "strings"}.get(array.dtype.kind, "ints")
                getattr(attribute, field).extend(array[1:].tolist())
                node.attribute.append(attribute)
        X, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "Xy")
        model = helper.make_model_gen_version(
            helper.make_graph([node], "forest", [X], [y]),
            opset_imports=[helper.make_opsetid("ai.onnx.ml", 3), helper.make_opsetid("", 17)],
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Its idle threads would otherwise spin while the next library is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def predict_proba(self, X: Any) -> Any:
        return self.session.run(None, {"X": X})[0]

    def predict(self, X: Any) -> Any:
        means = self.predict_proba(X)
        return means.argmax(axis=1) if self.classifies else means[:, 0]
