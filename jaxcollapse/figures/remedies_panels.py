"""The drawing of the remedies figure."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..plots import style
from ..plots.curves import curve
from . import page
from .families import CAPTION, family


def draw(results: dict[str, xr.Dataset]) -> Figure:
    """Five panels. Marks are simulated means with one standard error, and dashes are theory."""
    with page.fonts():
        figure, axes = page.panels(3, 2, height=7.2)
        for ax in axes[2]:
            ax.remove()
        wide = figure.add_subplot(axes[0, 0].get_gridspec()[2, :])
        _growth(results["growth"], axes[0, 0])
        _blend(results["blend"], results["descent"], axes[0, 1])
        _signal(results["signal"], axes[1, 0])
        _floor(results["floor"], axes[1, 1])
        _agreement(results["agreement"], wide)
        places: Any = "upper left", "lower left", "lower left", "lower left", "upper right"
        for ax, place in zip(figure.axes, places, strict=True):
            ax.legend(loc=place, **style.LEGEND)
        figure.supxlabel(CAPTION, fontsize="medium")
        page.finish(figure, figure.axes)
        wide.grid(False)
        return figure


def _growth(result: xr.Dataset, ax: Axes) -> None:
    family(result, ax, "n", "workflow")
    first = float(result["theory"].sel(n=1)[0])
    ax.axhline(np.pi**2 / 6 * first, label=r"$\pi^2/6$ of one generation", **style.CONSTANT)
    ax.set(title="accumulating stops the growth", ylabel="generator's risk")


def _blend(result: xr.Dataset, descent: xr.Dataset, ax: Axes) -> None:
    columns = result["weight"], result["risk_mean"], result["risk_stderr"], result["theory"]
    curve(ax, *columns)
    weight, risk, colour = descent["weight"].values, descent["risk"].values, style.COLOURS[4]
    ax.plot(weight[-1], risk[-1], color=colour, label=f"descent: {weight[-1]:.4f}", **style.STAR)
    golden = (5**0.5 - 1) / 2
    ax.axvline(golden, ymax=0.4, label=r"$(\sqrt{5} - 1)/2$", **style.CONSTANT)
    inset = ax.inset_axes((0.45, 0.68, 0.34, 0.3))
    inset.semilogy(abs(weight - golden), ".-", color=colour, linewidth=1)
    inset.tick_params(labelsize=page.TICKS)
    inset.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    inset.set_xlabel("gradient step", fontsize="small")
    inset.set_ylabel("error", fontsize="small")
    ax.set(title="the best blend", xlabel="weight of the real labels")
    ax.set_ylim(bottom=0)  # room for the legend
    ax.set_ylabel(f"generator's risk at $n = {int(result['n'])}$")


def _signal(result: xr.Dataset, ax: Axes) -> None:
    kept = result.assign(risk_mean=1 - result["risk_mean"], theory=1 - result["theory"])
    family(kept, ax, "n", "workflow")
    ax.set_title("a shared design keeps the signal at $T_0 < d$")
    ax.set(yscale="log", ylabel="signal kept: 1 − risk")


def _floor(result: xr.Dataset, ax: Axes) -> None:
    names = [f"{1 - share:.0%} synthetic" for share in result["real_fraction"].values]
    family(result, ax, "T", "real_fraction", names)
    ax.set(title="any synthetic share sets a floor", xscale="log", yscale="log")


def _agreement(result: xr.Dataset, ax: Axes) -> None:
    gap = 100 * (result["risk_mean"] / result["theory"] - 1)
    error = 100 * result["risk_stderr"] / result["theory"]
    places = np.arange(result.sizes["workflow"])
    ax.axhspan(-2, 2, color="0.92", zorder=0, label="within 2%")
    ax.axhline(0, color=style.GREY, linestyle="--", linewidth=1.2)
    for i, colour in enumerate(style.colours(2)):
        look = {"color": colour, "marker": style.MARKERS[i], "ls": "", "ms": 4, "capsize": 2}
        name = result["spectrum_kind"][i].item()
        ax.errorbar(places + 0.2 * i - 0.1, gap[i], error[i], label=name, **look)
    ax.set_xticks(places, [name.replace(", ", ",\n") for name in result["workflow"].values])
    reach = max(5.0, 1.5 * float((abs(gap) + error.fillna(0)).max()))
    ax.set(title="simulation against theory", ylabel="difference (%)", ylim=(-reach, reach))
