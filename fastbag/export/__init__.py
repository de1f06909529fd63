"""Convert a fitted model to the formats of other libraries: ONNX, scikit-learn and shap."""
