"""The best downstream ridge, by gradient descent through the fixed point."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ...core import checks
from ...descent import Optimum, minimize_ridge
from ...sources import Problem
from ...workflows import Workflow
from .. import arguments
from ..blocks import block_size, over_cells
from ..recursions.coverage import Lineage
from ..stage import Moments, Stage, downstream

GRID = 128  # about two points to a factor of e on a spectrum that spans 1e20


def optimal_lambda(
    problem: Problem,
    chain: Workflow,
    n: Any,
    T: Any,
    real_fraction: Any = 0.0,
    *,
    trajectory: bool = False,
) -> Optimum:
    """The λ in [0, inf] with the lowest ``risk``: the global minimum.

    ``n``, ``T`` and ``real_fraction`` broadcast. The result's ``lam`` and ``risk`` are themselves
    differentiable, and ``converged`` says whether the descent met its tolerance. With
    ``trajectory=True`` it also holds the steps of the winning descent.
    """
    lineage = Lineage.of(problem, chain, n)
    dtype = arguments.dtype_of(problem.spectrum, problem.w0, T, real_fraction)
    T, real = checks.size("T", T), checks.fraction("real_fraction", real_fraction)
    arguments.broadcast(n=lineage.generations.slot, T=T, real_fraction=real)
    trajectory = checks.choice("trajectory", trajectory, (False, True))
    return _optimal_lambda(*arguments.staged((lineage, T, real), dtype), trajectory)


def ridge_range(problem: Problem) -> tuple[Array, Array]:
    """The λ between which the risk can turn more than once.

    Near T = d, κ grows as √λ and already matters at λ = s_min / d².
    """
    spectrum = jax.lax.stop_gradient(problem.spectrum)
    smallest = jnp.where(spectrum > 0, spectrum, jnp.inf).min()
    return smallest / (10.0 * problem.d**2), 100 * spectrum.sum()


def fitted_risk(lam: Array, problem: Problem, teacher: Moments, T: Array, real: Array) -> Array:
    """The downstream risk of one cell; ``teacher`` is a stack of one generator."""
    return downstream(problem, teacher, 0, Stage.solve(problem, T, lam), real).risk


def best_ridge(problem: Problem, teacher: Moments, T: Array, real: Array) -> Optimum:
    """The optimum of one cell."""
    low, high = ridge_range(problem)
    args = problem, teacher, T, real
    # With T < d, κ stays positive at λ = 0, and its last digit swallows a smaller λ.
    ridgeless = Stage.solve(*jax.lax.stop_gradient((problem, T, 0 * low))).kappa
    hidden, batch = 2 * jnp.finfo(low.dtype).eps * ridgeless, block_size(problem.d)
    return minimize_ridge(fitted_risk, low, high, args, grid=GRID, batch=batch, resolution=hidden)


@partial(jax.jit, static_argnames="trajectory")
def _optimal_lambda(lineage: Lineage, T: Array, real: Array, trajectory: bool) -> Optimum:
    problem, generators = lineage.problem, lineage.moments()

    def cell(slot: Array, T: Array, real: Array) -> Optimum:
        best = best_ridge(problem, jax.tree.map(lambda x: x[slot][None], generators), T, real)
        return best if trajectory else best._replace(trajectory=None)

    best = over_cells(cell, lineage.generations.slot, T, real, width=GRID * problem.d)
    valid = checks.size.holds(T) & checks.fraction.holds(real)
    lam, risk = lineage.vouch(best.lam, valid), lineage.vouch(best.risk, valid)
    return Optimum(lam, risk, best.converged & ~jnp.isnan(risk), best.trajectory)
