"""A figure that shows users' names as text, in any script, and is saved whole."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure

from fastbag.files import replacing
from fastbag.text import printable

_LONGEST_NAME = 40
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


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
def drawing(
    path: Path, size: tuple[float, float], names: Sequence[str] = (), panels: int = 1
) -> Iterator[tuple[Any, list[str]]]:
    """Yield axes and the user's names in a form that can be drawn, then save the figure."""
    names = [printable(name) for name in names]
    names = [n if len(n) <= _LONGEST_NAME else n[: _LONGEST_NAME - 1] + "…" for n in names]
    families, lacking = fonts_for(names)
    # Code points can at least be told apart and looked up, which empty boxes cannot.
    spelled = {point: f"\\u{point:04x}" for point in lacking}
    with mpl.rc_context({**_STYLE, "font.family": families}):
        figure = Figure(size, dpi=110, layout="constrained")
        yield figure.subplots(1, panels, sharey=True), [name.translate(spelled) for name in names]
        with replacing(path) as file:
            figure.savefig(file, format="png", pil_kwargs={"compress_level": 1})
