"""Kernels that compute more than a plain prediction from fitted trees.

They cover error curves, AUC, permutation importance, quantiles, SHAP values and shrinkage.
"""
