"""Explain a fitted model by its input columns: SHAP values and permutation importance."""
