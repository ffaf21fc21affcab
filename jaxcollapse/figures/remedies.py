"""The remedies for collapse: accumulating, blending, sharing a design, and mixing in real data."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .. import theory
from ..driver import simulate
from ..driver.labelled.modelled import precise
from ..sources import Problem
from ..workflows import Accumulate, Blend, Chain, Workflow
from .families import HUGE_T, Run, stacked
from .remedies_panels import draw

__all__ = ["compute", "draw", "summary"]

WEIGHTS = np.arange(4, 21) / 20
REAL_SHARES = 0.0, 0.5, 0.9, 0.99, 1.0
SETTLED = 50  # generations after which a blend no longer changes


def compute(
    seeds: int = 200, key: Any = 0, *, d: int = 300, **options: Any
) -> dict[str, xr.Dataset]:
    """One Dataset for each panel, and the blend's ``descent``. Sample sizes scale with ``d``."""
    run = partial(simulate, seeds=seeds, key=key, **options)
    return {
        "growth": growth(run, d),
        **blend(run, d),
        "signal": signal(run, d),
        "floor": floor(partial(run, seeds=seeds // 10 + 1), d),  # its curves span seven decades
        "agreement": agreement(run, d),
    }


def growth(run: Run, d: int) -> xr.Dataset:
    """The generators' own risk, when labels are replaced and when they accumulate."""
    workflows = {
        "replace": Chain(2 * d, 0.2),
        "accumulate": Accumulate(2 * d, 0.2, shared_design=True),
    }
    return _generators(run, d, workflows, range(11))


def signal(run: Run, d: int) -> xr.Dataset:
    """The same with no noise at all, and fewer rows than features."""
    T0 = 2 * d // 3
    workflows = {"fresh designs": Chain(T0, 0), "shared design": Chain(T0, 0, shared_design=True)}
    return _generators(run, d, workflows, range(9))


def blend(run: Run, d: int) -> dict[str, xr.Dataset]:
    """The settled risk over the weight of the real labels, and the descent to the best weight."""
    problem, start = Problem.isotropic(d, sigma=0.2), Blend(2 * d, 0.2, weight=0.2)
    cell = SETTLED, HUGE_T
    runs = {w: run(problem, start.replace(weight=w), *cell, 0.0) for w in WEIGHTS}
    with precise():
        steps = theory.optimize(problem, start, *cell, over="weight").trajectory
    descent = xr.Dataset({name: ("step", values) for name, values in steps.items()})
    return {"blend": stacked("weight", runs), "descent": descent}


def floor(run: Run, d: int) -> xr.Dataset:
    """The risk over T, for several shares of real rows in the downstream set."""
    problem, chain = Problem.isotropic(d, sigma=0.1), Chain(2 * d, 0.2)
    sizes = np.rint(d / 300 * np.logspace(3, 8, 11))
    runs = {p: run(problem, chain, 5, sizes, 0.0, real_fraction=p) for p in REAL_SHARES}
    return stacked("real_fraction", runs)


def agreement(run: Run, d: int) -> xr.Dataset:
    """Every workflow at n = 3, on both spectra."""
    T0 = 2 * d
    workflows: dict[str, tuple[Workflow, float]] = {
        "real rows, generators": (Chain(T0, 0.2, real_fraction=0.3), 0.0),
        "real rows, downstream": (Chain(T0, 0.2), 0.3),
        "accumulate, shared": (Accumulate(T0, 0.2, shared_design=True), 0.0),
        "accumulate, fresh": (Accumulate(T0, 0.2), 0.0),
        "accumulate, subsample": (Accumulate(T0, 0.2, subsample=T0), 0.0),
        "blend": (Blend(T0, 0.2, weight=0.6), 0.0),
        "shared design, ridge": (Chain(T0, 0.2, 1e-4, shared_design=True), 0.0),
    }
    problems = {
        "isotropic": Problem.isotropic(d, sigma=0.1),
        "power law": Problem.power_law(d, beta=2.0, r=0.375, sigma=0.1),
    }

    def cases(problem: Problem) -> xr.Dataset:
        runs = {
            name: run(problem, workflow, 3, 10 * d // 3, 1e-5, real_fraction=real)
            for name, (workflow, real) in workflows.items()
        }
        return stacked("workflow", runs)

    return stacked("spectrum_kind", {name: cases(problem) for name, problem in problems.items()})


def summary(results: dict[str, xr.Dataset]) -> pd.DataFrame:
    """One number from each panel, beside what the formulas give."""
    grown, kept = results["growth"], 1 - results["signal"]["risk_mean"]
    last = grown["risk_mean"].isel(n=-1) / grown["theory"].sel(n=1)
    floors = results["floor"]["risk_mean"].isel(T=-1)
    ratio = results["agreement"]["risk_mean"] / results["agreement"]["theory"]
    n, m = int(grown["n"][-1]), int(kept["n"][-1])
    rows = [
        (f"replace: risk at n = {n} / at n = 1", last[0], n),
        ("accumulate: the same", last[1], sum(i**-2 for i in range(1, n + 1))),
        ("best blend weight", results["descent"]["weight"][-1], (5**0.5 - 1) / 2),
        (f"signal at n = {m}, fresh designs", kept[0, -1], (2 / 3) ** m),
        ("the same, shared design", kept[1, -1], 2 / 3),
        ("floor with half real rows / with none", floors.sel(real_fraction=0.5) / floors[0], 0.25),
        (
            "simulation / theory, farthest from 1",
            max(ratio.values.flat, key=lambda x: abs(x - 1)),
            1,
        ),
    ]
    return pd.DataFrame(rows, columns=["", "found", "formula"]).astype({"found": float})


def _generators(run: Run, d: int, workflows: dict[str, Any], n: range) -> xr.Dataset:
    """A noiseless least-squares fit downstream returns its teacher."""
    problem = Problem.isotropic(d, sigma=0.0)
    return stacked("workflow", {k: run(problem, w, n, 2 * d, 0.0) for k, w in workflows.items()})
