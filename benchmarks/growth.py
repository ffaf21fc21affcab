"""How the warm time grows with d, T, seeds and devices, up to ten times the usual size."""

import statistics
from functools import partial
from typing import Any

import numpy as np

import jaxcollapse as jc

from .machine import seconds
from .peers import Job
from .workloads import chain_job, simulate

USUAL = {"d": 300, "T": 1000, "seeds": 1024}


def per_seed(kind: str, d: int, T: int, seeds: int) -> float:
    """Warm seconds per seed."""
    job = chain_job(d, T, 2 if kind == "power law" else 0)
    method = "literal" if kind == "literal" else "auto"
    times = seconds(lambda: simulate(job, seeds, method), 4)
    return statistics.median(times[1:]) / seeds


def curves(quick: bool) -> list[dict[str, Any]]:
    """Seconds per call against each size. T follows d, so that T / d stays the same."""
    points = []
    usual = {"d": 40, "T": 1000, "seeds": 32} if quick else USUAL
    for kind, share in ("isotropic", 1), ("power law", 16), ("literal", 64):
        for axis in ("T", "seeds") if quick else usual:
            if kind == "literal" and (quick or axis == "d"):
                continue
            for factor in (1, 2) if quick else (1 / 3, 1, 3, 10):
                size = usual | {"seeds": usual["seeds"] // (1 if quick else share)}
                for name in {axis, "T"} if axis == "d" else {axis}:
                    size[name] = round(size[name] * factor)
                if kind == "power law" and axis == "d" and factor > 3:
                    size["seeds"] = 4
                time = per_seed(kind, **size)
                points.append({"axis": axis, "kind": kind, "size": size[axis], "warm": time})
    return points


def over_large_d() -> list[dict[str, Any]]:
    """A power-law ridge chain with d = T = T0, two generators and one λ, up to a million."""
    points = []
    for d in 10**3, 10**4, 10**5, 10**6:
        problem, lam = jc.Problem.power_law(d, 1.5, 0.375, 1.0), np.array([d**-0.8])
        job, seeds = Job(problem, jc.Chain(d, 1.0, lam[0]), 2, d, lam, 2), max(10**5 // d // 2, 2)
        time = min(seconds(partial(simulate, job, seeds), 3)[1:]) / seeds
        points.append({"axis": "d = T = T0", "kind": "power law", "size": d, "warm": time})
    return points
