"""Figure 2: collapse with a power-law spectrum, and three ways to choose the ridge."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from .. import plots, theory
from ..driver import simulate
from ..driver.labelled.modelled import precise
from ..driver.labelled.recomputed import with_optimum
from ..plots import style
from ..sources import Problem
from ..workflows import Chain
from . import page

BETA, R, T0 = 2.0, 0.375, 600
PROBLEM = Problem.power_law(d=300, beta=BETA, r=R, sigma=1.0)
CHAIN = Chain(T0=T0, sigma0=1.0)
GENERATIONS = np.array([0, 1, 2, 5, 10, 20])
RIDGES = 10.0 ** (np.arange(-21, 4) / 3)
SIZES = np.rint(np.logspace(0, 6, 19))
RULES = {
    "crit": r"$\lambda = T^{-\ell_\mathrm{crit}}$, best on clean data",
    "star": r"$\lambda = T^{-\ell_\ast}$, the corrected exponent",
    "best": r"$\lambda = \lambda^{\!\ast}(n, T)$, by gradient descent",
}


def corrected_exponent(T: float) -> float:
    """ℓ* of Corollary 5.3 for noisy labels, with T0 = T^b and a = 0. Up to T0 it is ℓ_crit."""
    return float(theory.ell_star(BETA, R, b=np.log(T0) / np.log(max(T, T0)), noisy=True))


def compute(seeds: int = 100, key: Any = 0, **options: Any) -> dict[str, xr.Dataset]:
    """``lam``: T = 10,000 over λ. ``crit``, ``star`` and ``best``: each rule, over T."""
    over_lam = simulate(PROBLEM, CHAIN, GENERATIONS, 10_000, RIDGES, seeds, key, **options)
    with precise():
        optima = theory.optimal_lambda(PROBLEM, CHAIN, GENERATIONS, SIZES[:, None])
    best = dict(zip(SIZES, np.asarray(optima.lam), strict=True))

    def ridges(T: float) -> list[float]:
        return [T ** -theory.ell_crit(BETA, R), T ** -corrected_exponent(T), *best[T]]

    over_T = simulate(PROBLEM, CHAIN, GENERATIONS, SIZES, ridges, seeds, key, **options)
    own = xr.DataArray(np.arange(len(GENERATIONS)), dims="n")  # each n keeps its own best ridge
    return {
        "lam": with_optimum(over_lam),
        "crit": over_T.isel(lam=[0]),
        "star": over_T.isel(lam=[1]),
        "best": over_T.isel(n=own, lam=2 + own),
    }


def draw(results: dict[str, xr.Dataset]) -> Figure:
    """The paper's two panels on top, and the two better rules below, on the same axes."""
    with page.fonts():
        figure, axes = page.panels(2, 2, height=5.2)
        first, *rest = axes.flat
        plots.risk(results["lam"], first, over="lam", best=True)
        for ax, (rule, title) in zip(rest, RULES.items(), strict=True):
            if ax is not rest[0]:
                ax.sharey(rest[0])
            plots.risk(results[rule], ax, over="T", legend=False).set_title(title)
            ax.axvline(T0, color=style.GREY, linestyle=":", linewidth=0.8)
            ax.text(T0, 0.03, " $T = T_0$", color=style.GREY, transform=ax.get_xaxis_transform())
        style.share_legend(figure, first)
        return page.finish(figure, axes.flat)


def summary(results: dict[str, xr.Dataset]) -> pd.DataFrame:
    """The simulated risk under each rule at the largest T."""
    last = {rule: results[rule]["risk_mean"].isel(T=-1).squeeze() for rule in RULES}
    columns = {f"risk_{rule}": risk.values for rule, risk in last.items()}
    return pd.DataFrame({"n": last["best"]["n"], "T": int(last["best"]["T"])} | columns)
