"""One stage: T Gaussian rows, a teacher's noisy labels, and a ridge fit.

Everything is in units of risk, that is, scaled by the eigenvalues. With a = s / (s + κ) and
b = 1 - a, a stage multiplies the teacher by a. What it misses acts as more label noise, and all
that noise adds a² / (T - df2) of itself to each mode's variance.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..model import Problem
from .fixed_point import solve
from .modes import Shares, ratio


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

    @classmethod
    def truth(cls, problem: Problem) -> "Moments":
        """Generator 0."""
        zeros = jnp.zeros_like(problem.spectrum)
        return cls(zeros, zeros, jnp.array(False))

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
        return cls(T, solve(problem.spectrum, T, jnp.where(null, 1, lam)), null, critical)

    def shares(self, problem: Problem) -> tuple[Shares, Array]:
        """The shares a and b of one stage, and its gain 1 / (T - df2)."""
        shares = Shares.of(problem.spectrum, jnp.where(self.null, jnp.inf, self.kappa))
        return shares, ratio(jnp.ones_like(self.T), shares.slack(self.T))

    def diverges(self, teacher: Moments, real: Array, noise: Array) -> Array:
        """Whether the fit's variance is infinite, given its labels' real share and noise."""
        return (teacher.diverged & (real < 1) & ~self.null) | (self.critical & (noise > 0))


class Parts(NamedTuple):
    """The downstream risk, and the three terms of Theorem 4.5 that sum to it."""

    risk: Array
    bias: Array
    variance: Array
    collapse: Array


def downstream(problem: Problem, teacher: Moments, stage: Stage, real: Array) -> Parts:
    """The last stage, in which a share ``real`` of the rows keeps true labels.

    Mixed rows act as the mixed teacher, plus noise from the two teachers' disagreement.
    """
    (a, b, _), gain = stage.shares(problem)
    power, fake = signal(problem), 1 - real
    lost, variance = fake * teacher.lost, fake**2 * teacher.variance
    disagreement = real * fake * teacher.gap(problem)
    noise = problem.sigma**2 + disagreement
    echo = (a * a).sum() * gain  # df2 / (T - df2): the risk that a unit of noise causes

    a2, b2 = a * a, b * b
    energy = power * (1 - lost) ** 2 + variance
    risk = (power * (b + a * lost) ** 2 + a2 * variance).sum()
    risk += echo * ((b2 * energy).sum() + noise)

    bias = (1 + echo) * (b2 * power).sum()
    collapse = (power * a * lost * (2 * b + a * lost) + a2 * variance).sum()
    collapse += echo * ((b2 * (variance - power * lost * (2 - lost))).sum() + disagreement)

    def unless(diverged: Array, value: Array) -> Array:
        return jnp.where(diverged, jnp.inf, value)

    return Parts(
        unless(stage.diverges(teacher, real, noise), risk),
        bias,
        unless(stage.critical & (problem.sigma > 0), echo * problem.sigma**2),
        unless(stage.diverges(teacher, real, disagreement), collapse),
    )
