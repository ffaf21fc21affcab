"""The line on a map where the risk passes a level."""

import numpy as np
import xarray as xr
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ..core import checks
from ..driver.results import baseline
from . import style
from .cells import Cells

_LOOKS = {"risk_mean": ("simulation", "white", "-"), "theory": ("theory", style.COLOURS[4], "--")}
_HALO = [patheffects.withStroke(linewidth=3.2, foreground="0.15")]
FARTHEST = 50  # stands for the logarithm of a ratio that is 0 or infinite


def excess(cells: Cells, boundary: float | str) -> xr.Dataset:
    """The result with each risk replaced by the logarithm of its ratio to the level."""
    result = cells.result
    if isinstance(boundary, str):
        checks.choice("boundary", boundary, ("null", "constant"))
        level = baseline.risk(result)
        if level is None or level.name != f"{boundary}_risk":
            raise ValueError(
                f"this result does not hold the {boundary} predictor's risk: boundary is 'null' "
                "on a Problem, 'constant' on a data set, or else a number"
            )
    else:
        level = xr.DataArray(checks.positive("boundary", boundary, (0,)))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = {name: np.log(result[name] / level) for name in _LOOKS if name in result}
    return result.assign({name: x.clip(-FARTHEST, FARTHEST) for name, x in ratios.items()})


def outline(ax: Axes, planes: dict[str, xr.DataArray], boundary: float | str | None) -> None:
    """Draw where each plane of ``excess`` is zero, and add that to the legend."""
    keys = []
    for name, plane in planes.items():
        if not ((plane < 0).any() and (plane > 0).any()):
            continue
        y, x = (
            style.place(ax, which, dim, plane[dim].values.astype(float))
            for which, dim in zip("yx", plane.dims, strict=True)
        )
        text, colour, line = _LOOKS[name]
        drawn = ax.contour(x, y, plane, [0], colors=colour, linestyles=line, linewidths=1.6)
        drawn.set(label=f"_boundary of {name}", path_effects=_HALO if line == "-" else [])
        keys.append(Line2D([], [], color=colour, ls=line, label=text))
        keys[-1].set_path_effects(drawn.get_path_effects() or [])
    if keys:
        legend = ax.get_legend()
        earlier = [] if legend is None else legend.legend_handles
        title = f"{boundary} predictor" if isinstance(boundary, str) else f"risk = {boundary:g}"
        ax.legend(handles=[*keys, *earlier], title=title, title_fontsize="small", **style.LEGEND)
