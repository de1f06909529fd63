"""A figure that shows users' names as text, in any script, and is saved whole."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from fastbag.files import replacing
from fastbag.text import printable

_LONGEST_TEXT = 90
_STYLE: Any = {"text.parse_math": False, "text.usetex": False}


@functools.cache
def _glyphs(path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(path).get_charmap())
    except (OSError, RuntimeError):  # Such as a bitmap font.
        return frozenset()


def fonts_for(texts: Sequence[str]) -> tuple[list[str], set[int]]:
    """Return installed font families that draw these texts, and the characters that none has."""
    families, lacking = ["DejaVu Sans"], {ord(letter) for text in texts for letter in text}
    lacking -= _glyphs(font_manager.findfont(families[0]))
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        usable = font.style == "normal" and "Last Resort" not in font.name
        if lacking and usable and lacking & _glyphs(font.fname):
            families.append(font.name)
            lacking -= _glyphs(font.fname)
    return families, lacking


@contextmanager
def on_axes(axes: Any, size: tuple[float, float]) -> Iterator[Any]:
    """Yield these axes, or new ones of pyplot, and then make sure that their texts can be drawn."""
    if axes is None:
        from matplotlib import pyplot  # Here, because importing it chooses a window system.

        axes = pyplot.subplots(figsize=size, layout="constrained")[1]
    with mpl.rc_context(_STYLE):
        yield axes
        axes.spines[["top", "right"]].set_visible(False)
        _make_drawable(axes)


def _make_drawable(axes: Any) -> None:
    named = [
        axis
        for axis in (axes.xaxis, axes.yaxis)
        if isinstance(axis.get_major_locator(), FixedLocator)
    ]
    legend = axes.get_legend().get_texts() if axes.get_legend() else []
    texts = [axes.title, axes.xaxis.label, axes.yaxis.label, *legend]
    ticks = {axis: [label.get_text() for label in axis.get_ticklabels()] for axis in named}
    given = [
        *(text.get_text() for text in texts),
        *(label for some in ticks.values() for label in some),
    ]
    families, lacking = fonts_for([text.replace("\n", "") for text in given])
    # Code points can at least be told apart and looked up, which empty boxes cannot.
    spelled = {point: f"\\u{point:04x}" for point in lacking}

    def drawable(text: str) -> str:
        lines = (printable(line).translate(spelled) for line in text.split("\n"))
        return "\n".join(
            s if len(s) <= _LONGEST_TEXT else s[: _LONGEST_TEXT - 1] + "…" for s in lines
        )

    for text in texts:
        text.set(text=drawable(text.get_text()), fontfamily=families, parse_math=False)
    for axis, labels in ticks.items():
        axis.set_ticklabels([*map(drawable, labels)], fontfamily=families, parse_math=False)


@contextmanager
def drawing(
    path: Path, size: tuple[float, float], title: str = "", panels: int = 1
) -> Iterator[Any]:
    """Yield the axes of a new figure, then put the title above any other and save it."""
    figure = Figure(size, dpi=110, layout="constrained")
    yield figure.subplots(1, panels, sharey=True)
    for axes in figure.axes[:panels]:
        with on_axes(axes, size):
            axes.set_title("\n".join(filter(None, [printable(title), axes.get_title()])))
    with replacing(path) as file:
        figure.savefig(file, format="png", pil_kwargs={"compress_level": 1})
