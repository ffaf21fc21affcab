"""The legend of a plot of curves."""

from typing import Any

import numpy as np
from matplotlib import cm, colors
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from . import style
from .cells import Cells


def groups(ax: Axes, cells: Cells, hue: str, shape: str) -> list[Line2D]:
    """Name the colours, on a colour bar if they are many, and the markers."""
    handles, captions = [], cells.captions(hue)
    palette, last = style.colours(len(captions)), len(captions) - 1
    if len(captions) > len(style.COLOURS):
        ramp = cm.ScalarMappable(colors.Normalize(-0.5, last + 0.5), colors.ListedColormap(palette))
        ticks = np.linspace(0, last, 6).round().astype(int).tolist()
        ax.figure.colorbar(ramp, ax=ax).set_ticks(ticks, labels=[captions[i] for i in ticks])
    elif last:
        pairs = zip(palette, captions, strict=True)
        handles += [_key(text, color=colour, ls="-", lw=3) for colour, text in pairs]
    if 1 < cells.sizes[shape] <= len(style.MARKERS) and "risk_mean" in cells.result:
        pairs = zip(style.MARKERS, cells.captions(shape), strict=False)
        handles += [_key(text, marker=marker) for marker, text in pairs]
    return handles


def marks(cells: Cells, bars: str, starred: Any) -> list[Line2D]:
    """Explain each kind of mark that was drawn."""
    mean, error = cells["risk_mean"], cells["risk_stderr"]
    spread = {"stderr": " ± 1 s.e.", "std": " ± 1 s.d."}[bars] if np.isfinite(error).any() else ""
    star = r"best $\lambda$ tried" if "best" in cells.result.attrs else r"$\lambda^{\!\ast}$"
    wanted = [
        (~np.isnan(mean), _key(f"simulation{spread}", marker="o")),
        (~np.isnan(cells["theory"]), _key("theory", ls="--")),
        (np.isinf(error) & np.isfinite(mean), _key("infinite variance", marker="o", mfc="white")),
        (np.isinf(cells[cells.risk]), _key("infinite risk", marker="^")),
        ("constant_risk" in cells.result, _key("constant predictor", **style.CONSTANT)),
        (starred, _key(star, color="white", **style.STAR)),
    ]
    return [key for drawn, key in wanted if np.any(drawn)]


def _key(text: str, **look: Any) -> Line2D:
    plain: dict[str, Any] = {"color": style.GREY, "ls": "", "ms": 4, "lw": 1.2}
    return Line2D([], [], label=text, **plain | look)
