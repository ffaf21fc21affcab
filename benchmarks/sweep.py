"""A phase diagram as one sweep, beside a loop over ``simulate``.

``python -m benchmarks.sweep`` times what the table of workloads cannot: a first sweep over d in a
new process, which is all compilation, beside a loop in another.
"""

import itertools
import time
from typing import NamedTuple

import numpy as np

import jaxcollapse as jc

DIMENSIONS = range(50, 401, 50)


class Diagram(NamedTuple):
    """The paper's chain at n = 5, over ``side`` values of σ0 and as many of T0."""

    d: int
    side: int
    seeds: int = 100

    @property
    def axes(self) -> dict[str, np.ndarray]:
        sizes = np.geomspace(1.1 * self.d, 10 * self.d, self.side).round()
        return {"sigma0": np.geomspace(0.05, 1, self.side), "T0": sizes}

    @property
    def points(self) -> list[tuple[float, float]]:
        return list(itertools.product(*self.axes.values()))

    def swept(self) -> np.ndarray:
        """The mean risk and the theory at every point."""
        return self._run(jc.Chain(2 * self.d, 0.2), self.axes)

    def alone(self, point: tuple[float, float]) -> np.ndarray:
        sigma0, T0 = point
        return self._run(jc.Chain(T0, sigma0), None)[0]

    def _run(self, chain: jc.Chain, sweep: dict[str, np.ndarray] | None) -> np.ndarray:
        problem = jc.Problem.isotropic(self.d, 0.1)
        result = jc.simulate(problem, chain, 5, 1000, 1e-3, self.seeds, sweep=sweep, progress=False)
        return np.column_stack([result[name].values.ravel() for name in ("risk_mean", "theory")])


def first_over_d(swept: bool) -> float:
    """Seconds for eight values of d, with T0 = 2d and T = 3d."""
    simulate, isotropic, start = jc.simulate, jc.Problem.isotropic, time.perf_counter()
    if swept:
        sweep = {"d": DIMENSIONS, "T0": "2*d", "T": "3*d"}
        simulate(isotropic(50, 0.1), jc.Chain(100, 0.2), [0, 1, 5], lam=1e-3, sweep=sweep)
    else:
        for d in DIMENSIONS:
            simulate(isotropic(d, 0.1), jc.Chain(2 * d, 0.2), [0, 1, 5], 3 * d, 1e-3)
    return time.perf_counter() - start


if __name__ == "__main__":
    from . import sweep
    from .machine import fresh

    for name, swept in ("sweep", True), ("loop", False):
        print(f"{name}: {fresh(sweep.first_over_d, swept):.1f} s")
