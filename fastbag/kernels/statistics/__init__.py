"""Figures that are computed during a walk: error curves, importances and quantiles."""
