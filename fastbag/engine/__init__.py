"""Rank columns, draw bags, and schedule kernels on joblib. It knows arrays, not estimators."""
