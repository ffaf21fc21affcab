"""The picture of a whole result: which plot suits it, and in how many panels."""

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from .. import plots
from ..core import checks
from ..plots import style
from ..plots.cells import Cells

KINDS = "auto", "risk", "split", "map", "lambda-map"
MOST_PANELS = 9
MOST_CURVES = 30  # in a panel that is chosen unasked; more are a map


def draw(
    result: xr.Dataset,
    kind: str = "auto",
    over: str | None = None,
    bars: str = "stderr",
    best: bool = False,
) -> Figure:
    """One plot, or one for each value of an axis that the plot has no room for."""
    cells = Cells.of(result)
    optimum = "question" in result.attrs
    if checks.choice("--kind", kind, KINDS) == "auto" and (over or best):
        kind = "risk"
    if over is None and (best or optimum):
        over = "lam"
    axis, over, _ = cells.along(over)
    others = sorted(set(cells.varying) - {axis}, key=lambda name: (cells.sizes[name], name == "n"))
    if kind == "auto":
        many = bool(others) and cells.sizes[others[-1]] > MOST_CURVES
        kind = "map" if many and cells.sizes[axis] > 1 else "risk"
        if optimum and len(others) == 2 and cells.sizes[others[0]] > 3:
            kind = "lambda-map"
    marked = best or (over == "lam" and "lam_star" in result)
    painters: dict[str, Any] = {
        "risk": lambda part, ax: plots.risk(part, ax, over=over, bars=bars, best=marked),
        "split": lambda part, ax: plots.split(part, ax, over=over),
        "map": plots.risk_map,
        "lambda-map": plots.lambda_map,
    }
    spare = {"split": others, "lambda-map": []}.get(kind, others[:-1])
    parts = [cells.result]
    if spare:
        count = cells.sizes[spare[0]]
        places = np.linspace(0, count - 1, min(count, MOST_PANELS)).round().astype(int)
        parts = [cells.result.isel({spare[0]: place}) for place in places]
    columns = 2 if len(parts) == 4 else min(len(parts), 3)
    figure, axes = style.panels(math.ceil(len(parts) / columns), columns, squeeze=False)
    for part, ax in zip(parts, axes.flat, strict=False):
        painters[kind](part, ax)
    for ax in axes.flat[len(parts) :]:
        ax.remove()
    return figure
