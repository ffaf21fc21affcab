"""The size and lettering that let a figure go into a paper unscaled."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from string import ascii_lowercase
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..plots import style

WIDTH = 7.0  # inches: the text of a two-column page
TEXT, TICKS = 8.5, 7.5  # points. Legends are "small", which is 5/6 of the text: just over 7
_SETTINGS: Any = {
    "font.size": TEXT,
    "axes.titlesize": TEXT,
    "axes.labelsize": TEXT,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
}


def fonts() -> AbstractContextManager[None]:
    """The context to draw in. It leaves matplotlib's settings as they were."""
    return plt.rc_context(_SETTINGS)


def panels(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, Any]:
    """A figure as wide as the page and ``height`` inches tall, and its Axes."""
    figure, axes = style.panels(rows, columns, **options)
    figure.set_size_inches(WIDTH, height)
    return figure, axes


def finish(figure: Figure, axes: Iterable[Axes]) -> Figure:
    """Letter the titles, and size the ticks, which are only made when the figure is shown."""
    for letter, ax in zip(ascii_lowercase, axes, strict=False):
        title = ax.get_title()
        style.axes(ax).set_title("")
        ax.set_title(f"({letter}) {title}", loc="left")
        ax.tick_params(which="both", labelsize=TICKS)
    return figure
