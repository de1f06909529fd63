"""Fit a model to a dataset. `trainer.Trainer` is the one entry, for every caller."""
