"""What the commands that apply a saved model share."""

from pathlib import Path

from fastbag.model.file.reading import read_model
from fastbag.model.fitted import FittedModel


def read_model_with(path: Path, threshold: float | None) -> FittedModel:
    """Read a model file. A `threshold` takes the place of the model's own."""
    model = read_model(path)
    return model if threshold is None else model.with_threshold(threshold)


def check_interval_option(model: FittedModel, coverage: float | None) -> None:
    if coverage is not None and model.quantiles is None:
        raise ValueError("--interval needs a regression model that was fitted with --intervals.")
