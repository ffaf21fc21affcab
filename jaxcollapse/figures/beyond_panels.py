"""The drawing of the figure of models beyond the paper."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..plots import style
from . import page
from .families import CAPTION, family


def draw(results: dict[str, xr.Dataset]) -> Figure:
    """Six panels. Marks are simulated means with one standard error, and dashes are theory."""
    panels = {
        "floor": _floor,
        "weight": _weight,
        "width": _width,
        "student": _student,
        "distil": _distil,
        "verifier": _verifier,
    }
    with page.fonts():
        figure, axes = page.panels(3, 2, height=7.2)
        for (name, panel), ax in zip(panels.items(), axes.flat, strict=True):
            panel(results[name], ax)
            ax.legend(**style.LEGEND)
        figure.supxlabel(f"{CAPTION}      stars: optima by gradient descent", fontsize="medium")
        return page.finish(figure, axes.flat)


def _floor(result: xr.Dataset, ax: Axes) -> None:
    family(result, ax, "T", "rows")
    ax.set(title="a shift sets a floor; a weight removes it", xscale="log", yscale="log")


def _weight(result: xr.Dataset, ax: Axes) -> None:
    family(result, ax, "real_weight", "shift", _shifts(result))
    _stars(result, ax)
    ax.set(title="a worse shift calls for more real weight", yscale="log")


def _width(result: xr.Dataset, ax: Axes) -> None:
    family(result, ax, "width", "shift", _shifts(result))
    ax.set(title="width helps on good data, and hurts on bad", xscale="log", yscale="log")


def _student(result: xr.Dataset, ax: Axes) -> None:
    family(result, ax, "lam", "width", [f"student of width {p}" for p in result["width"].values])
    ax.axhline(float(result["teacher_risk_mean"]), label="their teacher", **style.CONSTANT)
    ax.set(title="a wider student beats its teacher", xscale="log", yscale="log")
    ax.set_xlabel(r"student's ridge $\lambda$")


def _distil(result: xr.Dataset, ax: Axes) -> None:
    family(result, ax, "xi", "lam0", [style.caption("lam0", x) for x in result["lam0"].values])
    _stars(result, ax)
    ax.set(title="a large ridge calls for a negative weight", ylabel="generator's risk")


def _verifier(result: xr.Dataset, ax: Axes) -> None:
    family(result, ax, "n", "verifier")
    style.place(ax, "x", "n", result["n"].values)
    ax.set(title="a biased verifier helps, then misleads", ylabel="generator's risk")
    ax.set_ylim(0, 1.5 * ax.get_ylim()[1])  # room for the legend


def _shifts(result: xr.Dataset) -> list[str]:
    return [f"shift {size:g}" for size in result["shift"].values]


def _stars(result: xr.Dataset, ax: Axes) -> None:
    colours = style.colours(result["best"].size)
    for x, risk, colour in zip(result["best"], result["risk_star"], colours, strict=True):
        ax.plot(x, risk, color=colour, zorder=4, **style.STAR)
