"""Attribute warnings to the user's line of code, however deep inside fastbag they arise.

A fixed `stacklevel` cannot do that, because the depth varies and the stack of a worker thread does
not reach the user's code at all.
"""

import inspect
import threading
import warnings
from types import FrameType
from typing import cast

# These packages call fastbag on the user's behalf, as a pipeline or a grid search does.
_LIBRARIES = frozenset(["contextlib", "fastbag", "functools", "joblib", "sklearn"])
_this_thread = threading.local()


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning as `warnings.warn` would from the user's line."""
    frame = user_frame()
    module = frame.f_globals.get("__name__", "?")
    registry = frame.f_globals.setdefault("__warningregistry__", {})
    location = frame.f_code.co_filename, frame.f_lineno
    warnings.warn_explicit(message, category, *location, module, registry)


def user_frame() -> FrameType:
    """Return the innermost frame outside `_LIBRARIES`, or in a worker thread that of its caller."""
    frame = cast(FrameType, inspect.currentframe())
    while frame.f_back and _package(frame) in _LIBRARIES:
        frame = frame.f_back
    return getattr(_this_thread, "caller", frame) if _package(frame) == "threading" else frame


def set_thread_caller(frame: FrameType) -> None:
    """Record the user's frame on whose behalf the current worker thread runs."""
    _this_thread.caller = frame


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
