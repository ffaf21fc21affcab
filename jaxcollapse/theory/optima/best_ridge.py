"""The best downstream ridge, by gradient descent through the fixed point."""

import math
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ...core import Stage, StageOptions, checks
from ...core.checks import Numbers
from ...core.numerics import Values
from ...core.stage import Mix
from ...descent import Optimum, Sweep, descend_valleys, log_grid
from ...sources import Problem
from ...workflows import Workflow
from ..blocks import over_cells
from ..downstream import Sums, downstream
from ..modal import ModalProblem
from ..setting import Setting
from ..stage import Fit, Moments

GRID = 128  # about two points to a factor of e on a spectrum that spans 1e20
PASSES = 16  # a descent costs about as much as this many risks


def optimal_lambda(
    problem: Problem,
    chain: Workflow,
    n: Numbers,
    T: Numbers,
    real_fraction: Numbers = 0.0,
    *,
    trajectory: bool = False,
    **options: Unpack[StageOptions],
) -> Optimum:
    """The λ in [0, inf] with the lowest ``risk``: the global minimum.

    ``n``, ``T`` and ``real_fraction`` broadcast. The result's ``lam`` and ``risk`` are themselves
    differentiable, and ``converged`` says whether the descent met its tolerance. With
    ``trajectory=True`` it also holds the steps of the winning descent.

    >>> import jaxcollapse as jc
    >>> best = optimal_lambda(jc.Problem.isotropic(100, 0.5), jc.Chain(200, 0.2), n=0, T=1000)
    >>> print(f"{best.lam:.4f}")  # σ² d / T
    0.0250
    """
    setting = Setting.of(problem, chain, n, T, math.inf, real_fraction, options)
    trajectory = checks.choice("trajectory", trajectory, (False, True))
    return setting.run(_optimum_with_trajectory if trajectory else _optimum, passes=PASSES)


def best_ridge(problem: ModalProblem, generators: Moments, slot: Values, stage: Stage) -> Optimum:
    """The optimum of every cell; ``slot`` and the stage's numbers broadcast.

    λ = κ (1 - df1 / T) is explicit in κ, and the sums over the modes do not depend on T. So one
    scan of κ, with no equation to solve, shows the valleys of every T.
    """
    scaled = problem._replace(unit=jnp.ones_like(problem.unit))
    mix = stage.mix(problem.sigma)
    modes, teachers, shares = jax.lax.stop_gradient((problem.modes, generators, mix.real))
    kappas = log_grid(modes.smallest / (10 * modes.rank), 100 * modes.trace, GRID)
    slot, shares = jnp.broadcast_arrays(slot, shares)

    def sums(kappa: Array) -> Sums:
        found = Sums.at(kappa, modes, teachers, slot.reshape(-1, 1), shares.reshape(-1, 1))
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (slot.size, len(kappas))), found)

    scan = jax.jvp(sums, (kappas,), (kappas,))

    def cell(row: Array, T: Array, *mix: Array) -> Optimum:
        teacher = jax.tree.map(lambda x: x[slot.ravel()[row]][None], generators)
        sums, slopes = jax.tree.map(lambda x: x[row], scan)
        curve = _Curve(kappas, kappas * (sums.df1.slack(T) / T), T / sums.df2.slack(T))
        args = scaled, teacher, T, Mix(*mix), jax.lax.stop_gradient(curve)
        sweep, hidden = _sweep(sums, slopes, *jax.lax.stop_gradient(args))
        return descend_valleys(_risk_at, sweep, args, resolution=hidden)

    rows = jnp.arange(slot.size).reshape(slot.shape)
    best = over_cells(cell, rows, stage.T, *mix, width=max(GRID, len(modes.spectrum)))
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
    lam: Array, problem: ModalProblem, teacher: Moments, T: Array, mix: Mix, curve: _Curve
) -> Array:
    """The risk of one cell, through the fixed point."""
    return downstream(problem, teacher, 0, Fit.solve(problem, T, lam, curve.above(lam)), mix).risk


def _sweep(sums: Sums, slopes: Sums, *args: Any) -> tuple[Sweep, Array]:
    """The scan as a function of λ for one T, and the λ that rounding hides.

    With T < d, κ stays positive at λ = 0. Its last digit swallows a smaller λ, and the scan's
    lower points, which belong to no λ at all, give way to that end.
    """
    problem, teacher, T, mix, curve = args
    kappas, lams, zero = curve.kappa, curve.lam, jnp.zeros_like(T)
    ridgeless = Fit.solve(problem, T, zero, curve.above(zero))
    hidden = 2 * jnp.finfo(lams.dtype).eps * ridgeless.kappa

    def end(kappa: Array) -> Array:
        return downstream(problem, teacher, 0, ridgeless._replace(kappa=kappa), mix).risk

    def risk(sums: Sums) -> Array:
        fit = Fit(T, kappas, kappas == jnp.inf, jnp.array(False))
        return sums.parts(problem, teacher, 0, fit, mix).risk

    values, slope = jax.jvp(risk, (sums,), (slopes,))
    slope *= curve.slope * (lams / kappas)  # d log κ / d log λ
    end_value, end_slope = jax.jvp(end, (ridgeless.kappa,), (hidden,))
    reached = lams > hidden
    return Sweep(
        jnp.where(reached, lams, jnp.where(kappas == 0, 0, hidden)),
        jnp.where(reached, values, end_value),
        jnp.where(reached, slope, end_slope),
    ), hidden


def _optimum(setting: Setting) -> Optimum:
    return _optimum_with_trajectory(setting)._replace(trajectory=None)


def _optimum_with_trajectory(setting: Setting) -> Optimum:
    best = best_ridge(setting.problem, setting.moments(), setting.slot, setting.stage)
    lam, risk = setting.vouch(best.lam), setting.vouch(best.risk)
    return Optimum(lam, risk, best.converged & ~jnp.isnan(risk), best.trajectory)
