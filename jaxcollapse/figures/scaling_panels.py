"""The drawing of the scaling figure."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import theory
from ..plots import style
from . import page
from .families import CAPTION, family


def draw(results: dict[str, xr.Dataset]) -> Figure:
    """A column for each regime: the risk over T on top, and below it each curve's slope."""
    with page.fonts():
        figure, axes = page.panels(2, len(results), height=5.0, sharey="row")
        for result, top, bottom in zip(results.values(), *axes, strict=True):
            _risks(result, top)
            _slopes(result, bottom)
        for ax in axes[:, 1:].flat:
            ax.set_ylabel("")
        keys, names = axes[0, 0].get_legend_handles_labels()
        place: Any = "outside upper center"
        figure.legend(keys, names, title=CAPTION, loc=place, ncols=len(keys), **style.LEGEND)
        axes[1, 0].legend(loc="upper left", **style.LEGEND)
        return page.finish(figure, axes.flat)


def _risks(result: xr.Dataset, ax: Axes) -> None:
    family(result, ax, "T", "ell", [style.caption("ell", ell) for ell in result["ell"].values])
    T0, n = _power_of_T(result.attrs["b"]), _power_of_T(result.attrs["a"])
    ax.set(xscale="log", yscale="log", title=f"$T_0 = 2d = {T0}$,  $n = {n}$")


def _slopes(result: xr.Dataset, ax: Axes) -> None:
    beta, r, b, a, star, crit = (
        result.attrs[name] for name in ("beta", "r", "b", "a", "ell_star", "ell_crit")
    )
    ell = np.linspace(0, 1.3, 131)
    ax.axhline(0, color="0.7", linewidth=0.8)
    ax.plot(ell, -theory.rate(beta, r, ell, b, a), color=style.GREY, lw=1.2, label="Theorem 5.2")
    best = star, -theory.optimal_rate(beta, r, b, a)
    ax.plot(*best, color="white", label=r"$\ell_\ast$ of Corollary 5.3", **style.STAR)
    ax.axvline(crit, label=r"$\ell_\mathrm{crit}$", **style.CONSTANT)
    blue, red = style.colours(2)
    finite = result["ell"], result["slope_theory"]
    ax.plot(*finite, "_", color=red, ms=11, mew=1.2, label="theory at these sizes")
    fitted = result["ell"], result["slope"], result["slope_stderr"]
    ax.errorbar(*fitted, fmt="o", color=blue, ms=3, lw=1, zorder=4, label="simulation")
    ax.set(xlabel=style.label("ell"), ylabel=r"slope of log risk over $\log T$")
    ax.set(title=f"slopes at $b = {b:g}$,  $a = {a:g}$", ylim=(-0.68, 0.5))


def _power_of_T(exponent: float) -> str:
    if exponent == 0:
        return "1"
    return "T" if exponent == 1 else f"T^{{{exponent:g}}}"
