"""What share of real data keeps the risk under a target?"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...core import checks
from ...sources import Problem
from .. import arguments
from ..prediction import risk
from ..recursions.choose import recipe_of
from .best_ridge import optimal_lambda

SHARES = np.linspace(0, 1, 65)  # swept in order, since the risk need not fall monotonically


class Requirement(NamedTuple):
    """The least share of real rows that meets the target, with λ and the risk there.

    Where no share does, ``feasible`` is false, ``real_fraction`` is NaN, and ``lam`` and ``risk``
    belong to the share that came closest.
    """

    real_fraction: Any
    lam: Any
    risk: Any
    feasible: Any


def required_real_fraction(
    problem: Problem,
    chain: Any,
    n: Any,
    T: Any,
    lam: Any = None,
    *,
    target: Any,
    where: str = "downstream",
) -> Requirement:
    """The least share of real rows for which ``risk`` is at most ``target``.

    ``n``, ``T``, ``lam`` and ``target`` broadcast. They must be known values: this function does
    not run under jit.

    Args:
        lam: the downstream ridge; by default the best one for each share.
        where: which data sets get the real rows: ``"downstream"``, a Chain's ``"generators"``,
            or ``"both"``.
    """
    recipe_of(chain)
    dtype = arguments.known(problem, chain=chain, n=n, T=T, lam=lam, target=target)
    checks.choice("where", where, ("downstream", "generators", "both"))
    if where != "downstream" and "real_fraction" not in chain.rules:
        raise ValueError(f"where={where!r} needs a Chain, not {type(chain).__name__}")
    grid = {"n": checks.generation("n", n), "T": checks.size("T", T)}
    grid["lam"] = np.array(np.nan) if lam is None else arguments.ridge(lam, T)
    grid["target"] = checks.non_negative("target", target)
    arguments.broadcast(**grid)

    def answer(n: float, T: float, ridge: float, target: float) -> Requirement:
        def outcome(share: float) -> tuple[float, float]:
            workflow = chain if where == "downstream" else chain.replace(real_fraction=share)
            real = 0.0 if where == "generators" else share
            if lam is not None:
                return ridge, float(risk(problem, workflow, n, T, ridge, real))
            best = optimal_lambda(problem, workflow, n, T, real)
            return float(best.lam), float(best.risk)

        return _first_crossing(outcome, target, float(np.finfo(dtype).eps))

    fields = np.vectorize(answer, otypes=[float, float, float, bool])(*grid.values())
    return Requirement(*(field[()] for field in fields))


def _first_crossing(
    outcome: Callable[[float], tuple[float, float]], target: float, eps: float
) -> Requirement:
    low, missed = 0.0, []
    for high in SHARES.tolist():
        reached = outcome(high)
        if reached[1] <= target:
            break
        low = high
        missed.append(reached)
    else:
        return Requirement(np.nan, *min(missed, key=lambda pair: pair[1]), False)
    while high - low > eps * max(high, eps):
        middle = (low + high) / 2
        if (trial := outcome(middle))[1] <= target:
            high, reached = middle, trial
        else:
            low = middle
    return Requirement(high, *reached, True)
