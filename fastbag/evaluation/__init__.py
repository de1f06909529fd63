"""Estimate how a model will do on new rows: splits, predictions, metrics and their uncertainty."""
