"""The fit of the capacity and source exponents."""

import numpy as np
from matplotlib.axes import Axes

from ..core import checks
from ..theory.equivalent.power_law import Exponents
from . import style


def exponent_fit(fit: Exponents, ax: Axes | None = None) -> Axes:
    """The spectrum and the target's remaining power over the rank, with their fitted lines.

    Args:
        fit: the ``exponents`` of ``kernels.estimate_problem``, or ``kernels.fit_exponents``.
    """
    checks.instance("fit", fit, Exponents)
    ax = style.axes(ax)
    ranks = np.arange(1, len(fit.spectrum) + 1)
    curves = {
        rf"eigenvalue $s_j$: $\beta = {fit.beta:.3g}$": fit.spectrum,
        rf"target's power from mode $j$ on: $r = {fit.r:.3g}$": fit.remaining,
    }
    for (label, values), colour in zip(curves.items(), style.colours(2), strict=True):
        ax.loglog(ranks, values, ".", color=colour, markersize=4, label=label)
    lines = ax.plot(fit.ranks, fit.lines.T, "--", color="black", linewidth=1)
    lines[0].set_label(r"fits: $j^{-\beta}$ and $j^{-2 \beta r}$")
    ax.set(xlabel="rank $j$", ylabel="value")
    ax.legend(**style.LEGEND)
    return ax
