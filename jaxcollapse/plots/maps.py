"""A quantity over two parameters, in colour."""

import numpy as np
import xarray as xr
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ..core import checks
from ..driver.labelled.recomputed import with_optimum
from ..sources import Problem
from . import boundaries, style
from .cells import Cells


def heatmap(values: xr.DataArray, ax: Axes | None = None) -> Axes:
    """Any array over two numeric coordinates: the first runs up, and the second across.

    On a log colour scale zeros are light grey. Infinite cells are black, and NaN is blank.
    """
    checks.instance("values", values, xr.DataArray)
    if values.ndim != 2 or not values.size:
        raise ValueError(f"values must have two axes and some cells, but has {dict(values.sizes)}")
    values = values.sortby([values[axis] for axis in values.dims])
    ax = style.axes(ax)
    ax.grid(False)
    y, x = (_edges(ax, which, values[axis]) for which, axis in zip("yx", values.dims, strict=True))
    z = values.values.astype(float)
    inner = z[np.isfinite(z) & (z != 0)]
    log = len(inner) and inner.min() > 0 and inner.max() > 8 * inner.min()
    apart = {"0": ((z == 0) & bool(log), "0.85"), r"$\infty$": (z == np.inf, "black")}
    shown = np.ma.masked_where(~np.isfinite(z) | apart["0"][0], z)
    norm = colors.LogNorm() if log else colors.Normalize()
    mesh = ax.pcolormesh(x, y, shown, norm=norm, cmap="viridis", rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label=style.label(values.name or ""))
    keys = []
    for text, (where, colour) in apart.items():
        if where.any():
            flat = colors.ListedColormap([colour])
            ax.pcolormesh(x, y, np.ma.masked_where(~where, where), cmap=flat, rasterized=True)
            keys.append(Patch(color=colour, label=text))
    if keys:
        ax.legend(handles=keys, **style.LEGEND)
    return ax


def risk_map(
    result: xr.Dataset,
    ax: Axes | None = None,
    *,
    theory: bool = False,
    boundary: float | str | None = None,
) -> Axes:
    """The simulated risk, or the ``theory``, over the two axes that vary.

    Args:
        boundary: a risk to outline, in the simulation and in the theory. ``"null"`` is that of
            predicting zero on a ``Problem``, and ``"constant"`` that of the mean on a data set.
    """
    cells = Cells.of(result)
    if len(cells.varying) != 2:
        raise ValueError(f"a map needs exactly two axes to vary, not {cells.varying}")
    name = "theory" if theory else cells.risk
    excess = None if boundary is None else boundaries.excess(cells, boundary)
    ax = heatmap(_plane(cells, name, cells.varying), ax)
    if excess is not None:
        planes = {
            str(k): _plane(Cells(excess), str(k), cells.varying) for k in ("risk_mean", "theory")
        }
        boundaries.outline(ax, planes, boundary)
    ax.set_title(cells.title())
    return ax


def lambda_map(
    result: xr.Dataset, ax: Axes | None = None, *, problem: Problem | None = None
) -> Axes:
    """λ* over two axes: the theory's or, where there is none, the best λ that the run tried.

    Args:
        problem: for a kernel run, its ``estimate_problem``, to map the predicted λ*.
    """
    cells = Cells(with_optimum(Cells.of(result).result, problem))
    varying = [axis for axis in cells.varying if axis != "lam"]
    if len(varying) > 2:
        raise ValueError(f"a map shows two axes, but {', '.join(varying)} vary: select some")
    still = [axis for axis in ("n", "T") if axis not in varying and cells.result[axis].size == 1]
    shown = [axis for axis in cells.sizes if axis in (*varying, *still)[:2]]
    ax = heatmap(_plane(cells, "lam_star", shown), ax)
    tried = r"best $\lambda$ of those tried" if "best" in cells.result.attrs else ""
    ax.set_title(",  ".join(filter(None, [tried, cells.title("lam", *shown)])))
    return ax


def _plane(cells: Cells, name: str, axes: list[str]) -> xr.DataArray:
    coords: dict[str, np.ndarray] = {}
    for axis in axes:
        values = cells.values(axis)
        places = np.arange(1, cells.sizes[axis] + 1)
        coords |= {"ridge number": places} if values is None else {cells.name(axis): values}
    plane = cells[name][tuple(slice(None) if axis in axes else 0 for axis in cells.sizes)]
    return xr.DataArray(plane, coords, list(coords), name)


def _edges(ax: Axes, which: str, coordinate: xr.DataArray) -> np.ndarray:
    """Cell edges halfway between the values, as the axis sees them."""
    at = style.place(ax, which, coordinate.name, coordinate.values.astype(float))
    axis = ax.xaxis if which == "x" else ax.yaxis
    if len(at) == 1:
        axis.set_ticks(at, [f"${style.number(float(coordinate[0]))}$"])
    scale = axis.get_transform()
    at = scale.transform(at)
    padded = np.pad(at, 1, "reflect", reflect_type="odd") if len(at) > 1 else at + np.arange(-1, 2)
    return scale.inverted().transform((padded[1:] + padded[:-1]) / 2)
