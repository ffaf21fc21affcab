"""The risk split into bias, variance and collapse: equation (19)."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ..driver.labelled.recomputed import with_parts
from ..sources import Problem
from . import style
from .cells import Cells

_PARTS = {
    "bias": (style.COLOURS[0], "-"),
    "variance": (style.COLOURS[2], "-."),
    "collapse": (style.COLOURS[4], "-"),
}
DEPTH = 1e-3  # how far below the lowest risk the axis follows a vanishing part


def split(
    result: xr.Dataset,
    ax: Axes | None = None,
    *,
    over: str | None = None,
    problem: Problem | None = None,
) -> Axes:
    """The predicted bias, variance and collapse along one axis, their sum, and the simulation.

    Args:
        result: a selection in which one axis varies, such as ``result.sel(n=5, T=1000)``.
        problem: for a kernel run, its ``estimate_problem``. Other runs hold their own.
    """
    cells = Cells.of(result)
    axis, name, x = cells.along(over)
    if others := [cells.name(other) for other in cells.varying if other != axis]:
        raise ValueError(f"a split runs over {name} alone: select one {' and one '.join(others)}")
    if problem is not None or not _PARTS.keys() <= result.keys():
        cells = Cells(with_parts(cells.result, problem))
    order = np.argsort(x.ravel())

    def finite(variable: str) -> np.ndarray:
        return style.finite(cells[variable].ravel()[order])

    ax = style.axes(ax)
    at = style.place(ax, "x", name, x.ravel()[order])
    dots = "." if len(at) < 8 else ""
    for part, (colour, line) in _PARTS.items():
        ax.plot(at, finite(part), color=colour, linestyle=line, marker=dots, label=part)
    ax.plot(at, finite("theory"), "k--", linewidth=1.2, marker=dots, label="their sum")
    if not np.isnan(mean := finite("risk_mean")).all():
        bars = style.bars(mean, finite("risk_stderr"))
        ax.errorbar(at, mean, bars, fmt="ko", markersize=3, linewidth=1, label="simulation")
    total = finite("theory")[finite("theory") > 0]
    if len(total) and ax.get_xscale() == "log":
        floor = DEPTH * total.min()
        if (finite("collapse") < -floor).any():  # generators that shrink the labels can help
            ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(30 * floor)))
        else:
            ax.set_yscale("log", nonpositive="mask")
            ax.set_ylim(max(ax.get_ylim()[0], floor), 2 * np.nanmax([*total, *mean]))
    ax.set(ylabel="risk", title=cells.title(axis))
    ax.legend(**style.LEGEND)
    return ax
