"""Risk over λ, T, n or a swept setting."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import cbook
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ..core import checks
from ..driver.labelled.recomputed import with_optimum
from ..driver.results.grid import CELL
from . import legend as keys
from . import style
from .cells import Cells

MOST_CURVES = 1000


def risk(
    result: xr.Dataset,
    ax: Axes | None = None,
    *,
    over: str | None = None,
    bars: str = "stderr",
    best: bool = False,
    theory: bool = True,
    legend: bool = True,
    **marks: Any,
) -> Axes:
    """The simulated risk with error bars and the theory dashed, one curve for each other value.

    An infinite mean is a triangle on the top edge, and a mean with infinite variance is hollow.

    Args:
        over: ``"lam"``, ``"T"``, ``"n"``, ``"ell"`` or a swept name; by default the longest axis.
        bars: one ``"stderr"`` of the mean, or one ``"std"`` of the seeds, each way.
        best: mark λ* on curves over λ.
        marks: how to draw the simulation, as for ``Axes.errorbar``: ``marker``, ``linestyle``.
    """
    cells = Cells.of(result)
    axis, name, x = cells.along("lam" if best and over is None else over)
    checks.choice("bars", bars, ("stderr", "std"))
    if best and name != "lam":
        raise ValueError("best marks the best ridge, so over must be 'lam'")
    if (count := x.size // cells.sizes[axis]) > MOST_CURVES:
        raise ValueError(f"result has {count:,} curves over {name}: select fewer, or draw a map")
    cells = Cells(with_optimum(cells.result)) if best else cells
    cells = cells if theory else Cells(cells.result.drop_vars("theory", errors="ignore"))
    hue, shape = _roles(cells, axis)

    ax = style.axes(ax)
    starred = best & (cells["lam_star"] >= x.min()) & (cells["lam_star"] <= x.max())
    at, stars = style.place(ax, "x", name, np.stack([x, np.where(starred, cells["lam_star"], x)]))
    apart = (at != x) & (name == "lam")  # no line leads to λ = 0 or inf on a log axis
    spread = np.sqrt(result.attrs.get("seeds", 1)) if bars == "std" else 1.0
    columns = at, cells["risk_mean"], spread * cells["risk_stderr"], cells["theory"], apart
    palette, marks = style.colours(cells.sizes[hue]), cbook.normalize_kwargs(marks, Line2D)
    for i, j in np.ndindex(cells.sizes[hue], cells.sizes[shape]):
        row = cells.line(axis, **{hue: i, shape: j})
        look = {"color": palette[i], "marker": style.MARKERS[j % len(style.MARKERS)]} | marks
        curve(ax, *(column[row] for column in columns), **look)
        if starred[row][0]:
            star = stars[row][0], cells["risk_star"][row][0]
            ax.plot(*star, color=look["color"], zorder=4, label="_best", **style.STAR)
    if "constant_risk" in result:
        ax.axhline(float(result["constant_risk"].max()), label="_constant", **style.CONSTANT)
    _scale(ax, np.stack([cells["risk_mean"], cells["theory"]]), name)
    ax.set(ylabel="risk", title=cells.title(axis))
    if legend:
        handles = keys.groups(ax, cells, hue, shape) + keys.marks(cells, bars, starred.any())
        ax.legend(handles=handles, ncols=1 + (len(handles) > 6), **style.LEGEND)
    return ax


def curve(
    ax: Axes, x: Any, mean: Any, error: Any, theory: Any, apart: Any = 0, **marks: Any
) -> None:
    """One simulated curve and its theory, whose line leaves out the points that lie ``apart``."""
    table = np.array(np.broadcast_arrays(x, mean, error, theory, apart), float)
    x, mean, error, theory, apart = table[:, np.argsort(table[0], kind="stable")]
    colour, marker = marks.setdefault("color", style.COLOURS[0]), marks.setdefault("marker", "o")
    if not np.isnan(theory).all():
        line = style.finite(np.where(apart, np.nan, theory))
        ax.plot(x, line, color=colour, linestyle="--", linewidth=1.2, label="_theory")
        drawn = np.pad(np.isfinite(line), 1)
        alone = np.isfinite(theory) & ~(drawn[1:-1] & (drawn[:-2] | drawn[2:]))
        ax.plot(x[alone], theory[alone], "_", color=colour, markersize=12, label="_theory")
    if not np.isnan(mean).all():
        joined = "-" if np.isnan(theory).all() else ""
        marks = {"linestyle": joined, "markersize": 3.2, "linewidth": 1, "capsize": 1.5, **marks}
        ax.errorbar(x, style.finite(mean), style.bars(mean, error), **marks)
        wild = np.isinf(error) & np.isfinite(mean)
        hollow: dict[str, Any] = {
            "marker": marker,
            "mfc": "white",
            "ms": 4.5,
            "ls": "",
            "zorder": 3,
        }
        ax.plot(x[wild], mean[wild], color=colour, label="_infinite variance", **hollow)
    if (infinite := np.isinf(np.where(np.isnan(mean), theory, mean))).any():
        edge: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        ax.plot(x[infinite], np.ones(infinite.sum()), "^", color=colour, label="_infinite", **edge)


def _roles(cells: Cells, axis: str) -> tuple[str, str]:
    """The axis that colours tell apart, which is n where it can be, and the one that markers do."""
    others = [other for other in cells.varying if other != axis]
    if len(others) > 2:
        raise ValueError(
            f"curves show three axes, but {', '.join(cells.varying)} vary: select some"
        )
    others += [other for other in CELL if other not in (axis, *others)]
    first, second = sorted(others[:2], key=lambda other: other != "n")
    crowded = cells.sizes[second] > max(cells.sizes[first], len(style.MARKERS))
    return (second, first) if crowded or cells.sizes[first] == 1 else (first, second)


def _scale(ax: Axes, risks: np.ndarray, name: str) -> None:
    """Log risk, unless that would hide zeros, a narrow range, or the linear growth in n."""
    risks = risks[np.isfinite(risks)]
    linear_n = name == "n" and ax.get_xscale() == "linear"
    if len(risks) and risks.min() > 0 and risks.max() > (1000 if linear_n else 8) * risks.min():
        ax.set_yscale("log")
    elif len(risks) and np.ptp(risks) < 1e-6 * risks.max():  # do not magnify rounding
        ax.update_datalim([(0, 0)], updatex=False)
