"""The predicted risk, Theorem 4.5, and its parts."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from ..core import checks
from ..sources import Problem
from ..workflows import Workflow
from . import arguments, programs
from .recursions.coverage import Lineage
from .stage import Fit, Parts, downstream


class Decomposition(NamedTuple):
    """The terms of Theorem 4.5. The first three sum to the risk.

    Attributes:
        bias: equation (16), the bias on clean data.
        variance: equation (17), the variance on clean data.
        collapse: what the generators add: n σ0² ρ in the paper's setting. It can be negative,
            since generators that shrink the labels also regularise.
        rho: equation (20). In any workflow, the risk that a unit of σ0² adds per generation;
            at n = 0, that of the first generation.
    """

    bias: Array
    variance: Array
    collapse: Array
    rho: Array


def risk(
    problem: Problem, chain: Workflow, n: Any, T: Any, lam: Any, real_fraction: Any = 0.0
) -> Array:
    """The expected risk (3) of ridge regression on generator n's labels: Theorem 4.5.

    This is the deterministic equivalent, exact as d and T grow. ``n``, ``T``, ``lam`` and
    ``real_fraction`` broadcast as in NumPy. It is differentiable in everything but n. λ = inf is
    the null predictor, and a divergent risk is inf.

    Args:
        problem: the true distribution.
        chain: a ``Chain``, ``Blend`` or ``Accumulate``.
        n: the number of generations; 0 is clean data.
        T: the downstream sample size, which need not be whole.
        lam: the downstream ridge, or a ``Schedule``.
        real_fraction: the share of downstream rows that keep true labels.

    Raises:
        NoTheoryError: for a workflow that only ``simulate`` covers.
    """
    lineage, *grid = _checked(problem, chain, n, T, lam, real_fraction)
    return lineage.problem.accept(programs.run(_risk, lineage, *grid, work=_work(lineage, *grid)))


def decompose(
    problem: Problem, chain: Workflow, n: Any, T: Any, lam: Any, real_fraction: Any = 0.0
) -> Decomposition:
    """``risk`` split into bias, variance and collapse, with ρ beside them: equation (19)."""
    lineage, *grid = _checked(problem, chain, n, T, lam, real_fraction)
    n = checks.generation("n", n)
    dtype = grid[0].dtype
    unit = arguments.staged(Lineage.of(problem, chain, n + (n == 0), dtype), dtype)
    parts = programs.run(_decompose, lineage, unit, *grid, work=_work(lineage, *grid))
    return lineage.problem.accept(parts)


def generator_risk(problem: Problem, chain: Workflow, n: Any) -> Array:
    """The risk of generator n itself, which is the floor of a ridgeless model as T grows."""
    dtype = arguments.working_type(problem)
    lineage = arguments.staged(Lineage.of(problem, chain, n, dtype), dtype)
    return lineage.problem.accept(programs.run(_generator_risk, lineage, work=lineage.work(0)))


def _checked(problem: Problem, chain: Any, n: Any, T: Any, lam: Any, real: Any) -> tuple[Any, ...]:
    dtype = arguments.working_type(problem, T, lam, real)
    lineage = Lineage.of(problem, chain, n, dtype)
    T, lam = checks.size("T", T), arguments.ridge(lam, T)
    real = checks.fraction("real_fraction", real)
    arguments.broadcast(n=lineage.generations.slot, T=T, lam=lam, real_fraction=real)
    arguments.require_held(lineage.problem, dtype, T=T, lam=lam)
    return arguments.staged((lineage, T, lam, real), dtype)


def _work(lineage: Lineage, *grid: Array) -> float:
    shape = jnp.broadcast_shapes(*map(jnp.shape, (lineage.generations.slot, *grid)))
    return lineage.work(math.prod(shape))


def _parts(lineage: Lineage, T: Array, lam: Array, real: Array) -> Parts:
    critical = (lam == 0) & (lineage.problem.modes.rank == T)
    fit = Fit.solve(lineage.problem, T, jnp.where(critical, 0, lam))
    parts = downstream(lineage.problem, lineage.moments(), lineage.generations.slot, fit, real)
    # At T = rank, κ grows as √λ: a risk that is finite there leaves λ = 0 with an infinite slope.
    steep = critical & (parts.risk < jnp.inf)
    parts = parts._replace(risk=parts.risk + steep * jnp.sqrt(jnp.where(steep, lam, 1)))
    valid = checks.size.holds(T) & checks.penalty.holds(lam) & checks.fraction.holds(real)
    return Parts(*(lineage.vouch(part, valid) for part in parts))


def _risk(lineage: Lineage, T: Array, lam: Array, real: Array) -> Array:
    return _parts(lineage, T, lam, real).risk


def _decompose(lineage: Lineage, unit: Lineage, *grid: Array) -> Decomposition:
    # The risk is affine in σ0², so ρ comes from a problem whose only input is σ0 = 1.
    silent = (0 * unit.problem.modes.power, 0 * unit.problem.sigma, 1 + 0 * unit.workflow.sigma0)
    unit = eqx.tree_at(
        lambda x: (x.problem.modes.power, x.problem.sigma, x.workflow.sigma0), unit, silent
    )
    rho = _parts(unit, *grid).collapse / unit.generations.wanted[unit.generations.slot]
    return Decomposition(*_parts(lineage, *grid)[1:], lineage.vouch(rho))


def _generator_risk(lineage: Lineage) -> Array:
    generators = lineage.moments()
    risks = jnp.where(generators.diverged, jnp.inf, generators.gap(lineage.problem.modes))
    return lineage.vouch(risks[lineage.generations.slot])
