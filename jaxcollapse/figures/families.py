"""Runs that differ in one setting: joined along a new axis, and drawn as a family of curves."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xarray as xr
from matplotlib.axes import Axes

from ..plots import style
from ..plots.curves import curve

Run = Callable[..., xr.Dataset]  # ``simulate``, with its seeds and key given
HUGE_T = 10**12  # so many rows that a least-squares fit returns its teacher
CAPTION = "marks: simulation ± 1 s.e.      dashes: theory"


def stacked(axis: str, runs: Mapping[Any, xr.Dataset]) -> xr.Dataset:
    """The runs' means along a new axis, with the attributes that they share."""
    means = [
        run[["risk_mean", "risk_stderr", "theory"]].drop_vars("ridge", errors="ignore").squeeze()
        for run in runs.values()
    ]
    coordinate = xr.DataArray(list(runs), dims=axis, name=axis)
    joined = xr.concat(
        means, coordinate, coords="different", compat="equals", combine_attrs="drop_conflicts"
    )
    return joined.assign_attrs(model="figure")


def family(
    result: xr.Dataset, ax: Axes, over: str, by: str, names: Sequence[str] | None = None
) -> None:
    """The risk along ``over``, with one curve for each value of ``by``."""
    looks = zip(style.colours(result.sizes[by]), style.MARKERS, strict=False)
    for i, (colour, marker) in enumerate(looks):
        row = result.isel({by: i})
        name = row[by].item() if names is None else names[i]
        columns = row[over], row["risk_mean"], row["risk_stderr"], row["theory"]
        curve(ax, *columns, color=colour, marker=marker, label=name)
    ax.set(xlabel=style.label(over), ylabel="risk")
