"""Warn at the user's own line, however deep inside fastbag the cause is found."""

import inspect
import warnings

# These call fastbag for the user, as a pipeline or a grid search does.
_LIBRARIES = frozenset(["contextlib", "fastbag", "functools", "joblib", "sklearn"])


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_back and _package(frame.f_globals) in _LIBRARIES:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)  # noqa: TID251


def _package(names: dict[str, object]) -> str:
    return str(names.get("__name__")).partition(".")[0]
