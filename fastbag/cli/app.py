"""The entry point of the `fastbag` command, which lists the subcommands and reports errors."""

import functools
import gc
import importlib
import inspect
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from fastbag.cli.options import (
    ARGUMENTS,
    ExplainOptions,
    ExportOptions,
    FitOptions,
    InfoOptions,
    PredictOptions,
    ScoreOptions,
    StudyOptions,
    SweepOptions,
    TuneOptions,
)
from fastbag.cli.printing import Printer
from fastbag.version import __version__

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _add_command(name: str, options_class: type, help: str) -> None:
    """Add a subcommand that calls `run(options)` in the module `fastbag.cli.<name>`.

    That module is imported only when the command runs, so that `--help` stays quick.
    """

    def command(**values: Any) -> None:
        importlib.import_module(f"fastbag.cli.{name}").run(options_class(**values))

    # Typer finds a command's options in its signature, so it gets that of the dataclass.
    command.__signature__ = inspect.signature(options_class)  # type: ignore[attr-defined]
    app.command(name, help=help)(command)


_add_command("sweep", SweepOptions, "Compare a grid of hyperparameters. Run it again to resume.")
_add_command("study", StudyOptions, "Compare families of ensembles over many tables, by rank.")
_add_command("fit", FitOptions, "Fit a forest, save it, score it, and show which columns matter.")
_add_command("tune", TuneOptions, "Tune a forest, save it, and compare it with a default one.")
_add_command("predict", PredictOptions, "Predict each row of a table. Columns are matched by name.")
_add_command("score", ScoreOptions, "Score a model on new rows, and check what it claimed at fit.")
_add_command("explain", ExplainOptions, "Write importances, SHAP values and partial dependence.")
_add_command("info", InfoOptions, "Show a model's task, columns, settings, size and scores.")
_add_command("export", ExportOptions, "Write a model as ONNX, from raw columns to prediction.")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"fastbag {__version__}")
        raise typer.Exit


@app.callback()
def fastbag(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Exact random forests, fast."""


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into `SystemExit`, so that unfinished files are removed.

    A signal that is ignored or already has a handler is left alone.
    """
    signals = []
    if threading.current_thread() is threading.main_thread():  # No other may set handlers.
        signals = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    unhandled = [number for number in signals if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. A user's mistake prints one line, and exits with status 2."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # Escape characters that the terminal cannot encode.
            stream.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    ARGUMENTS.set(arguments)
    printer = Printer(stderr=True)
    with warnings.catch_warnings(), _exit_on_termination():
        print_once = functools.cache(printer.line)  # Several fits may give the same warning.
        warnings.showwarning = lambda message, *_, **__: print_once(f"Note: {message}")
        try:
            status = app(list(arguments) or ["--help"], prog_name="fastbag", standalone_mode=False)
        except (typer.TyperException, ValueError, OSError, MemoryError, ImportError) as error:
            cause = error.format_message() if hasattr(error, "format_message") else str(error)
            printer.line(f"Error: {' '.join(cause.split()) or type(error).__name__}")
            status = 2
    sys.exit(status or 0)


def run_as_process(arguments: Sequence[str] | None = None) -> None:
    """Run `main` with less garbage collection, for a process that does nothing else.

    Scanning the imported modules for garbage would take a third of a short run. Part of that
    happens at exit, which `gc.freeze` prevents.
    """
    gc.set_threshold(100_000)
    try:
        main(arguments)
    finally:
        gc.freeze()
