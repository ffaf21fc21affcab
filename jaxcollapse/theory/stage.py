"""One stage: T Gaussian rows, a teacher's noisy labels, and a ridge fit.

Everything is in units of risk, that is, scaled by the eigenvalues. With a = s / (s + κ) and
b = 1 - a, a stage multiplies the teacher by a. What it misses acts as more label noise, and all
that noise adds a² / (T - df2) of itself to each mode's variance.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..core.numerics import Values
from ..sources import Problem
from .blocks import sum_over_modes
from .fixed_point import solve
from .modes import Shares, inverse, ratio


class Moments(NamedTuple):
    """The first two moments of a random model, mode by mode.

    Attributes:
        lost: the share of w0 that its mean lacks, so that E w_j = (1 - lost_j) w0_j.
        variance: s_j Var w_j.
        diverged: whether the variance is in fact infinite. The arrays stay finite.
    """

    lost: Float[Array, "*n d"]
    variance: Float[Array, "*n d"]
    diverged: Bool[Array, "*n"]

    def gap(self, problem: Problem) -> Array:
        """The model's own risk, E‖w - w0‖²_Σ, where it is finite."""
        return (signal(problem) * self.lost**2 + self.variance).sum(-1)


def signal(problem: Problem) -> Float[Array, " d"]:
    """s_j w0_j², each mode's part of the null risk."""
    return problem.spectrum * problem.w0 * problem.w0


class Stage(NamedTuple):
    """A sample size and a ridge, solved. Two limits get finite stand-ins and a flag.

    Attributes:
        null: λ is infinite, so the fit is zero.
        critical: λ = 0 and T equals the rank, where any noise gives an infinite variance.
    """

    T: Array
    kappa: Array
    null: Array
    critical: Array

    @classmethod
    def solve(cls, problem: Problem, T: Array, lam: Array) -> "Stage":
        """``T`` and ``lam`` broadcast."""
        null, critical = lam == jnp.inf, (lam == 0) & (problem.rank == T)
        T = jnp.where(critical, 2 * T, T)
        kappa = solve(problem.spectrum, T, jnp.where(null, 1, lam))
        return cls(T, kappa, null, critical)

    @property
    def level(self) -> Array:
        """κ, infinite where λ is."""
        return jnp.where(self.null, jnp.inf, self.kappa)

    def shares(self, problem: Problem) -> tuple[Shares, Array]:
        """The shares a and b of one stage, and its gain 1 / (T - df2)."""
        shares = Shares.of(problem.spectrum, self.level)
        return shares, inverse(jax.tree.map(jnp.sum, shares.df2()).slack(self.T))

    def diverges(self, inherited: Array, real: Array, noise: Array) -> Array:
        """Whether the fit's variance is infinite, given its teacher's and its labels' make-up."""
        return (inherited & (real < 1) & ~self.null) | (self.critical & (noise > 0))


class Parts(NamedTuple):
    """The downstream risk, and the three terms of Theorem 4.5 that sum to it."""

    risk: Array
    bias: Array
    variance: Array
    collapse: Array


def downstream(
    problem: Problem, generators: Moments, slot: Values, stage: Stage, real: Array
) -> Parts:
    """The last stage, taught by ``generators[slot]``; a share ``real`` of rows keeps true labels.

    Mixed rows act as the mixed teacher, plus noise from the two teachers' disagreement.
    ``slot``, ``stage`` and ``real`` broadcast.
    """
    fake, level = 1 - real, stage.level

    def terms(s: Array, power: Array, lost: Array, variance: Array) -> dict[str, Any]:
        a, b, _ = shares = Shares.of(s, level)
        lost, variance = fake * lost[slot], fake**2 * variance[slot]
        return {
            "df2": shares.df2(),
            "error": power * (b + a * lost) ** 2 + a * a * variance,
            "missed": b * b * (power * (1 - lost) ** 2 + variance),
            "clean": b * b * power,  # both of the above on clean data, and their changes:
            "more_error": power * a * lost * (2 * b + a * lost) + a * a * variance,
            "more_missed": b * b * (variance - power * lost * (2 - lost)),
        }

    modes = problem.spectrum, signal(problem), generators.lost.T, generators.variance.T
    total = sum_over_modes(terms, *modes, cells=jnp.broadcast_arrays(slot, level, real)[0].size)
    df2 = total["df2"]
    echo = ratio(df2.whole + df2.rest, df2.slack(stage.T))  # the risk from a unit of noise
    disagreement = real * fake * generators.gap(problem)[slot]
    noise = problem.sigma**2 + disagreement

    def guarded(value: Array, inherited: Values, noise: Array) -> Array:
        return jnp.where(stage.diverges(inherited, real, noise), jnp.inf, value)

    inherited = generators.diverged[slot]
    collapse = total["more_error"] + echo * (total["more_missed"] + disagreement)
    return Parts(
        guarded(total["error"] + echo * (total["missed"] + noise), inherited, noise),
        (1 + echo) * total["clean"],
        guarded(echo * problem.sigma**2, False, problem.sigma),
        guarded(collapse, inherited, disagreement),
    )
