"""Create and save figures whose texts, which may come from users' data, are drawn literally.

Matplotlib would otherwise read `$...$` as mathematics, and draw empty boxes for characters that
its default font lacks.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullLocator

from fastbag.files import atomic_write
from fastbag.kernels.layout import Array
from fastbag.text import printable, truncate

_MAX_LINE_LENGTH = 90
_LOG_AXIS_RATIO = 10  # An axis is logarithmic if the numbers of trees span this factor.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False}


@functools.cache
def _code_points(font_path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(font_path).get_charmap())
    except (OSError, RuntimeError):  # Some fonts, such as bitmap fonts, cannot be loaded.
        return frozenset()


def fonts_for(texts: Sequence[str]) -> tuple[list[str], set[int]]:
    """Return installed font families that draw these texts, and the code points that none has."""
    families = ["DejaVu Sans"]
    missing = {ord(character) for text in texts for character in text}
    missing -= _code_points(font_manager.findfont(families[0]))
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        is_usable = font.style == "normal" and "Last Resort" not in font.name
        if missing and is_usable and missing & _code_points(font.fname):
            families.append(font.name)
            missing -= _code_points(font.fname)
    return families, missing


def new_figure(size: tuple[float, float]) -> Figure:
    """Return an empty pyplot figure."""
    from matplotlib import pyplot  # Imported late, because it selects a GUI backend.

    return pyplot.figure(figsize=size, layout="constrained")


def scale_for_trees(axes: Axes, trees: Array) -> None:
    """Give the x axis ticks for these numbers of trees, and a log scale if their range is wide."""
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if trees.max() >= _LOG_AXIS_RATIO * trees.min() > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set(major_formatter="{x:,.0f}", minor_locator=NullLocator())


@contextmanager
def styled_axes(axes: Axes | None, size: tuple[float, float]) -> Iterator[Axes]:
    """Yield these axes, or new pyplot axes of this size. Afterwards, make their texts drawable."""
    if axes is None:
        axes = new_figure(size).subplots()
    with mpl.rc_context(_STYLE):
        yield axes
        axes.spines[["top", "right"]].set_visible(False)
        _make_texts_drawable(axes)


def styled_colorbar(axes: Axes, mappable: Any, label: str) -> Any:
    """Add a colour bar beside some axes, with a label that may come from a user's data."""
    bar = axes.figure.colorbar(mappable, ax=axes, label=label)
    _make_texts_drawable(bar.ax)
    return bar


def _escapes(code_points: set[int]) -> dict[int, str]:
    """Return escapes for characters. Unlike empty boxes, they can be told apart and looked up."""
    return {point: f"\\u{point:04x}" for point in code_points}


def _make_texts_drawable(axes: Axes) -> None:
    """Give the titles, labels and legend fonts that have their characters, and shorten them."""
    legend = axes.get_legend()
    texts = [axes.title, axes.xaxis.label, axes.yaxis.label, *(legend.texts if legend else [])]
    texts += [text for text in axes.texts if isinstance(text, Annotation)]
    strings = [text.get_text() for text in texts]
    tick_labels = {}
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_locator(), FixedLocator):  # Other ticks are only numbers.
            tick_labels[axis] = [label.get_text() for label in axis.get_ticklabels()]
            strings += tick_labels[axis]
    families, missing = fonts_for([string.replace("\n", "") for string in strings])
    escapes = _escapes(missing)

    def drawable(string: str) -> str:
        lines = [printable(line).translate(escapes) for line in string.split("\n")]
        return "\n".join(truncate(line, _MAX_LINE_LENGTH) for line in lines)

    for text in texts:
        text.set(text=drawable(text.get_text()), fontfamily=families, parse_math=False)
    for axis, labels in tick_labels.items():
        axis.set_ticklabels(list(map(drawable, labels)), fontfamily=families, parse_math=False)


@contextmanager
def saved_panels(path: Path, size: tuple[float, float], title: str = "") -> Iterator[Figure]:
    """Yield an empty figure, and then save it atomically, in the format that its suffix names."""
    figure = Figure(size, dpi=110, layout="constrained")
    yield figure
    if title:
        families, missing = fonts_for([title := truncate(printable(title), _MAX_LINE_LENGTH)])
        figure.suptitle(title.translate(_escapes(missing)), fontfamily=families, parse_math=False)
    kind = path.suffix.removeprefix(".")
    options: Any = {"pil_kwargs": {"compress_level": 1}} if kind == "png" else {}
    # Journals often refuse the Type 3 fonts that Matplotlib embeds by default.
    with atomic_write(path) as file, mpl.rc_context({"pdf.fonttype": 42}):
        figure.savefig(file, format=kind, **options)


@contextmanager
def saved_figure(
    path: Path, size: tuple[float, float], title: str = "", n_panels: int = 1
) -> Iterator[Any]:
    """Yield a new figure's axes, or an array of them, and then save it as `saved_panels` does.

    `title` goes above any title that the plot has set.
    """
    with saved_panels(path, size) as figure:
        yield figure.subplots(1, n_panels, sharey=True)
        for axes in figure.axes[:n_panels]:
            axes.set_title("\n".join(filter(None, [printable(title), axes.get_title()])))
            _make_texts_drawable(axes)
