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
from matplotlib.ticker import FixedLocator

from fastbag.files import atomic_write
from fastbag.text import printable

_MAX_LINE_LENGTH = 90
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


def truncate(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


@contextmanager
def styled_axes(axes: Axes | None, size: tuple[float, float]) -> Iterator[Axes]:
    """Yield these axes, or new pyplot axes of this size. Afterwards, make their texts drawable."""
    if axes is None:
        from matplotlib import pyplot  # Imported late, because it selects a GUI backend.

        axes = pyplot.subplots(figsize=size, layout="constrained")[1]
    with mpl.rc_context(_STYLE):
        yield axes
        axes.spines[["top", "right"]].set_visible(False)
        _make_texts_drawable(axes)


def _make_texts_drawable(axes: Axes) -> None:
    """Give the title, labels and legend fonts that have their characters, and shorten them."""
    legend = axes.get_legend()
    texts = [axes.title, axes.xaxis.label, axes.yaxis.label, *(legend.texts if legend else [])]
    strings = [text.get_text() for text in texts]
    tick_labels = {}
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_locator(), FixedLocator):  # Other ticks are only numbers.
            tick_labels[axis] = [label.get_text() for label in axis.get_ticklabels()]
            strings += tick_labels[axis]
    families, missing = fonts_for([string.replace("\n", "") for string in strings])
    # Code points can at least be told apart and looked up, which empty boxes cannot.
    escapes = {point: f"\\u{point:04x}" for point in missing}

    def drawable(string: str) -> str:
        lines = [printable(line).translate(escapes) for line in string.split("\n")]
        return "\n".join(truncate(line, _MAX_LINE_LENGTH) for line in lines)

    for text in texts:
        text.set(text=drawable(text.get_text()), fontfamily=families, parse_math=False)
    for axis, labels in tick_labels.items():
        axis.set_ticklabels(list(map(drawable, labels)), fontfamily=families, parse_math=False)


@contextmanager
def saved_figure(
    path: Path, size: tuple[float, float], title: str = "", n_panels: int = 1
) -> Iterator[Any]:
    """Yield a new figure's axes, or an array of them, and then save it atomically as a PNG file.

    `title` goes above any title that the plot has set.
    """
    figure = Figure(size, dpi=110, layout="constrained")
    yield figure.subplots(1, n_panels, sharey=True)
    for axes in figure.axes[:n_panels]:
        with styled_axes(axes, size):
            axes.set_title("\n".join(filter(None, [printable(title), axes.get_title()])))
    with atomic_write(path) as file:
        figure.savefig(file, format="png", pil_kwargs={"compress_level": 1})
