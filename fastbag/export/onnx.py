"""The entry point of the ONNX export. It imports the optional onnx package only when called."""

from typing import Any

from fastbag.model.fitted import FittedModel


def to_onnx(model: FittedModel) -> Any:
    """Return the model as an `onnx.ModelProto`."""
    try:
        from fastbag.export.onnx_model import build_model
    except ImportError as error:
        raise ImportError("ONNX needs fastbag's onnx extra: pip install '.[onnx]'") from error
    return build_model(model)
