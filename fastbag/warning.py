"""Warn at the user's own line, however deep inside fastbag the cause is found."""

import inspect
import threading
import warnings
from types import FrameType
from typing import cast

# These call fastbag for the user, as a pipeline or a grid search does.
_LIBRARIES = frozenset(["contextlib", "fastbag", "functools", "joblib", "sklearn"])
_this_thread = threading.local()


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame = users_frame()
    names, place = frame.f_globals, (frame.f_code.co_filename, frame.f_lineno)
    shown_before = names.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, *place, names.get("__name__", "?"), shown_before)


def users_frame() -> FrameType:
    frame = cast(FrameType, inspect.currentframe())
    while frame.f_back and _package(frame) in _LIBRARIES:
        frame = frame.f_back
    return getattr(_this_thread, "started_by", frame) if _package(frame) == "threading" else frame


def work_for(frame: FrameType) -> None:
    """Say whose call this thread serves, since its own stack does not reach the user."""
    _this_thread.started_by = frame


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
