"""How the warm time grows with d, T, seeds and devices, up to ten times the usual size."""

import statistics
from typing import Any

from .machine import seconds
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
