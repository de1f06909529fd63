"""The way to ONNX, whose package is optional."""

from typing import Any

from fastbag.model.fitted import FittedModel


def to_onnx(model: FittedModel) -> Any:
    try:
        from fastbag.export.onnx_model import build_model
    except ImportError as error:
        raise ImportError("ONNX needs fastbag's onnx extra: pip install '.[onnx]'") from error
    return build_model(model)
