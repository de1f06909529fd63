"""Matplotlib plots of sweeps and of importances."""
