"""From a dataset to a fitted model. `trainer.py` is the way in."""
