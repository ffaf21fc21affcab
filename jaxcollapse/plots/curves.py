"""Risk over λ, T or n."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import cm, colors
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ..driver.grid import CELL
from ..model import checks
from . import style
from .cells import Cells
from .predictions import with_optimum

MOST_CURVES = 1000
_STAR: dict[str, Any] = {"marker": "*", "ms": 12, "mec": "black", "mew": 0.6, "ls": ""}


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
        over: ``"lam"``, ``"T"``, ``"n"`` or ``"ell"``; by default the longest axis.
        bars: one ``"stderr"`` of the mean, or one ``"std"`` of the seeds, each way.
        best: mark λ* on curves over λ.
        marks: how to draw the simulation, as for ``Axes.errorbar``: ``marker``, ``linestyle``.
    """
    cells = Cells.of(result)
    axis, name, x = cells.along(over)
    checks.choice("bars", bars, ("stderr", "std"))
    if best and name != "lam":
        raise ValueError("best marks λ*, so over must be 'lam'")
    if (count := x.size // cells.sizes[axis]) > MOST_CURVES:
        raise ValueError(f"result has {count:,} curves over {name}: select fewer, or draw a map")
    cells = Cells(with_optimum(cells.result)) if best else cells
    hue, shape = sorted((a for a in CELL if a != axis), key=lambda a: -cells.sizes[a])
    if hue != "n" != axis and cells.sizes["n"] > 1 and cells.sizes[hue] <= len(style.MARKERS):
        hue, shape = shape, hue

    ax = style.axes(ax)
    spread = np.sqrt(result.attrs.get("seeds", 1)) if bars == "std" else 1.0
    stars = np.where(cells["risk_star"] < np.inf, cells["lam_star"], np.nan)
    x, stars = x, np.where((stars >= x.min()) & (stars <= x.max()), stars, np.nan) if best else x
    at, star_at = style.place(ax, "x", name, np.stack([x, np.where(np.isnan(stars), x, stars)]))
    mean, predicted = cells["risk_mean"], cells["theory"] * (1 if theory else np.nan)
    inner = (x < np.inf) & ((x > 0) | (ax.get_xscale() == "linear") | (name != "lam"))
    layers = np.stack([at, inner, mean, spread * cells["risk_stderr"], predicted])
    order = [CELL.index(a) for a in (hue, shape, axis)]
    star = np.stack([np.where(np.isnan(stars), np.nan, star_at), cells["risk_star"]])
    layers, star = (
        part.transpose(*np.add(order[:2], 1), 0, order[2] + 1) for part in (layers, star)
    )
    palette = style.colours(cells.sizes[hue])
    for i, j in np.ndindex(layers.shape[:2]):
        marker = style.MARKERS[j % len(style.MARKERS)]
        _curve(ax, layers[i, j], {"color": palette[i], "marker": marker} | marks)
        if best:
            ax.plot(*star[i, j, :, :1], color=palette[i], zorder=4, label="_best", **_STAR)
    _scale(ax, np.concatenate([mean.ravel(), predicted.ravel()]), name)
    ax.set_title(cells.title(axis))
    if legend:
        keys = _groups(ax, cells, hue, shape) + _keys(layers, bars, len(ax.containers) > 0)
        if best and not np.isnan(stars).all():
            text = r"best $\lambda$ tried" if "best" in cells.result.attrs else r"$\lambda^\ast$"
            keys.append(Line2D([], [], color="white", label=text, **_STAR))
        ax.legend(handles=keys, ncols=1 + (len(keys) > 6), **style.LEGEND)
    return ax


def _curve(ax: Axes, layers: np.ndarray, marks: dict[str, Any]) -> None:
    x, inner, mean, error, predicted = layers[:, np.argsort(layers[0], kind="stable")]
    colour = marks["color"]
    if not np.isnan(predicted).all():
        line = np.where(np.isfinite(predicted) & (inner > 0), predicted, np.nan)
        ax.plot(x, line, color=colour, linestyle="--", linewidth=1.2, label="_theory")
        beside = np.isfinite(np.pad(line, 1, constant_values=np.nan))
        alone = np.isfinite(predicted) & ~(beside[1:-1] & (beside[:-2] | beside[2:]))
        ax.plot(x[alone], predicted[alone], "_", color=colour, markersize=12, label="_theory")
    if not np.isnan(mean).all():
        joined = "-" if np.isnan(predicted).all() else ""
        marks = {"linestyle": joined, "markersize": 3.2, "linewidth": 1, "capsize": 1.5} | marks
        y, error_bar = (np.where(np.isfinite(part), part, np.nan) for part in (mean, error))
        ax.errorbar(x, y, None if np.isnan(y + error_bar).all() else error_bar, **marks)
        wild = np.isinf(error) & np.isfinite(mean)
        hollow = {"marker": marks["marker"], "mfc": "white", "ms": 4.5, "ls": "", "zorder": 3}
        ax.plot(x[wild], mean[wild], color=colour, label="_infinite variance", **hollow)
    if (infinite := np.isinf(np.where(np.isnan(mean), predicted, mean))).any():
        edge: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        ax.plot(x[infinite], np.ones(infinite.sum()), "^", color=colour, label="_infinite", **edge)


def _scale(ax: Axes, risks: np.ndarray, name: str) -> None:
    """Log risk, unless that would hide zeros, a narrow range, or the linear growth in n."""
    risks = risks[np.isfinite(risks)]
    linear_n = name == "n" and ax.get_xscale() == "linear"
    if len(risks) and risks.min() > 0 and risks.max() > (1000 if linear_n else 8) * risks.min():
        ax.set_yscale("log")
    ax.set_ylabel("risk")


def _groups(ax: Axes, cells: Cells, hue: str, shape: str) -> list[Line2D]:
    """Name the colours, on a colour bar if they are many, and the markers."""
    keys, captions = [], cells.captions(hue)
    palette = style.colours(len(captions))
    if len(captions) > len(style.COLOURS):
        ramp = cm.ScalarMappable(
            colors.Normalize(-0.5, len(palette) - 0.5), colors.ListedColormap(palette)
        )
        ticks = np.unique(np.linspace(0, len(palette) - 1, 6).round()).astype(int)
        ax.figure.colorbar(ramp, ax=ax).set_ticks(
            ticks.tolist(), labels=[captions[i] for i in ticks]
        )
    elif len(captions) > 1:
        keys += [
            Line2D([], [], color=c, lw=3, label=t) for c, t in zip(palette, captions, strict=True)
        ]
    if 1 < cells.sizes[shape] <= len(style.MARKERS) and "risk_mean" in cells.result:
        pairs = zip(style.MARKERS, cells.captions(shape), strict=False)
        keys += [_key(text, marker=marker) for marker, text in pairs]
    return keys


def _keys(layers: np.ndarray, bars: str, simulated: bool) -> list[Line2D]:
    mean, error, predicted = np.moveaxis(layers, 2, 0)[2:]
    spread = {"stderr": " ± 1 s.e.", "std": " ± 1 s.d."}[bars] * bool(np.isfinite(error).any())
    wanted = [
        (simulated, _key(f"simulation{spread}", marker="o")),
        (not np.isnan(predicted).all(), _key("theory", ls="--")),
        (
            (np.isinf(error) & np.isfinite(mean)).any(),
            _key("infinite variance", marker="o", mfc="w"),
        ),
        (np.isinf(mean if simulated else predicted).any(), _key("infinite risk", marker="^")),
    ]
    return [key for shown, key in wanted if shown]


def _key(text: str, **look: Any) -> Line2D:
    return Line2D([], [], label=text, **{"color": style.GREY, "ls": "", "ms": 4, "lw": 1.2} | look)
