"""The best downstream ridge, by gradient descent through the fixed point."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...core import checks
from ...core.numerics import Values
from ...descent import Optimum, Sweep, descend_valleys, log_grid
from ...sources import Problem
from ...workflows import Workflow
from .. import arguments, programs
from ..blocks import over_cells
from ..modal import ModalProblem
from ..recursions.coverage import Lineage
from ..stage import Fit, Moments, Sums, downstream

GRID = 128  # about two points to a factor of e on a spectrum that spans 1e20
PASSES = 16  # a descent costs about as much as this many risks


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
    dtype = arguments.working_type(problem, T, real_fraction)
    lineage = Lineage.of(problem, chain, n, dtype)
    T, real = checks.size("T", T), checks.fraction("real_fraction", real_fraction)
    shape = arguments.broadcast(n=lineage.generations.slot, T=T, real_fraction=real)
    trajectory = checks.choice("trajectory", trajectory, (False, True))
    arguments.require_held(lineage.problem, dtype, T=T, lam=np.array(np.inf))
    lineage, T, real = arguments.staged((lineage, T, real), dtype)
    work = lineage.work(PASSES * math.prod(shape))
    program = _optimum_with_trajectory if trajectory else _optimum
    return lineage.problem.accept(programs.run(program, lineage, T, real, work=work))


def best_ridge(
    problem: ModalProblem, generators: Moments, slot: Values, T: Array, real: Array
) -> Optimum:
    """The optimum of every cell; ``slot``, ``T`` and ``real`` broadcast.

    λ = κ (1 - df1 / T) is explicit in κ, and the sums over the modes do not depend on T. So one
    scan of κ, with no equation to solve, shows the valleys of every T.
    """
    scaled = problem._replace(unit=jnp.ones_like(problem.unit))
    modes, teachers, shares = jax.lax.stop_gradient((problem.modes, generators, real))
    kappas = log_grid(modes.smallest / (10 * modes.rank), 100 * modes.trace, GRID)
    slot, shares = jnp.broadcast_arrays(slot, shares)

    def sums(kappa: Array) -> Sums:
        found = Sums.at(kappa, modes, teachers, slot.reshape(-1, 1), shares.reshape(-1, 1))
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (slot.size, len(kappas))), found)

    scan = jax.jvp(sums, (kappas,), (kappas,))

    def cell(row: Array, T: Array, real: Array) -> Optimum:
        teacher = jax.tree.map(lambda x: x[slot.ravel()[row]][None], generators)
        sums, slopes = jax.tree.map(lambda x: x[row], scan)
        curve = _Curve(kappas, kappas * (sums.df1.slack(T) / T), T / sums.df2.slack(T))
        args = scaled, teacher, T, real, jax.lax.stop_gradient(curve)
        sweep, hidden = _sweep(sums, slopes, *jax.lax.stop_gradient(args))
        return descend_valleys(_risk_at, sweep, args, resolution=hidden)

    rows = jnp.arange(slot.size).reshape(slot.shape)
    best = over_cells(cell, rows, T, real, width=max(GRID, len(modes.spectrum)))
    path = best.trajectory and best.trajectory._replace(lam=best.trajectory.lam * problem.unit)
    return best._replace(lam=problem.unscaled(best.lam), trajectory=path)


class _Curve(NamedTuple):
    """The scan's κ, with λ and dκ/dλ at each, for one T."""

    kappa: Array
    lam: Array
    slope: Array

    def above(self, lam: Array) -> Array:
        """A close bound on κ(λ). It is concave, so it lies below its tangents."""
        tangent = self.kappa - (self.lam - lam) * self.slope
        bound = jnp.where(tangent > self.kappa / 2, tangent, self.kappa)  # far ones cancel
        return jnp.where(self.lam > lam, bound, jnp.inf).min()


def _risk_at(
    lam: Array, problem: ModalProblem, teacher: Moments, T: Array, real: Array, curve: _Curve
) -> Array:
    """The risk of one cell, through the fixed point."""
    return downstream(problem, teacher, 0, Fit.solve(problem, T, lam, curve.above(lam)), real).risk


def _sweep(sums: Sums, slopes: Sums, *args: Any) -> tuple[Sweep, Array]:
    """The scan as a function of λ for one T, and the λ that rounding hides.

    With T < d, κ stays positive at λ = 0. Its last digit swallows a smaller λ, and the scan's
    lower points, which belong to no λ at all, give way to that end.
    """
    problem, teacher, T, real, curve = args
    kappas, lams, zero = curve.kappa, curve.lam, jnp.zeros_like(T)
    ridgeless = Fit.solve(problem, T, zero, curve.above(zero))
    hidden = 2 * jnp.finfo(lams.dtype).eps * ridgeless.kappa

    def end(kappa: Array) -> Array:
        return downstream(problem, teacher, 0, ridgeless._replace(kappa=kappa), real).risk

    def risk(sums: Sums) -> Array:
        fit = Fit(T, kappas, kappas == jnp.inf, jnp.array(False))
        return sums.parts(problem, teacher, 0, fit, real).risk

    values, slope = jax.jvp(risk, (sums,), (slopes,))
    slope *= curve.slope * (lams / kappas)  # d log κ / d log λ
    end_value, end_slope = jax.jvp(end, (ridgeless.kappa,), (hidden,))
    reached = lams > hidden
    return Sweep(
        jnp.where(reached, lams, jnp.where(kappas == 0, 0, hidden)),
        jnp.where(reached, values, end_value),
        jnp.where(reached, slope, end_slope),
    ), hidden


def _optimum(lineage: Lineage, T: Array, real: Array) -> Optimum:
    return _optimum_with_trajectory(lineage, T, real)._replace(trajectory=None)


def _optimum_with_trajectory(lineage: Lineage, T: Array, real: Array) -> Optimum:
    best = best_ridge(lineage.problem, lineage.moments(), lineage.generations.slot, T, real)
    valid = checks.size.holds(T) & checks.fraction.holds(real)
    lam, risk = lineage.vouch(best.lam, valid), lineage.vouch(best.risk, valid)
    return Optimum(lam, risk, best.converged & ~jnp.isnan(risk), best.trajectory)
