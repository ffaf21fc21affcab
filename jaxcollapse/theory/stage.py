"""One stage: T Gaussian rows, a teacher's noisy labels, and a ridge fit.

Everything is in units of risk, that is, scaled by the eigenvalues. With a = s / (s + κ) and
b = 1 - a, a stage multiplies the teacher by a. What it misses acts as more label noise, and all
that noise adds a² / (T - df2) of itself to each mode's variance.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..core.numerics import Values
from .blocks import sum_over_modes
from .fixed_point import solve
from .modal import ModalProblem
from .modes import Modes, Shares, Split, inverse, no_derivative, ratio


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

    def gap(self, modes: Modes) -> Array:
        """The model's own risk, E‖w - w0‖²_Σ, where it is finite."""
        return (modes.power * self.lost**2 + modes.number * self.variance).sum(-1)


class Fit(NamedTuple):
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
    def solve(
        cls, problem: ModalProblem, T: Array, lam: Array, above: Array | None = None
    ) -> "Fit":
        """``T`` and ``lam`` broadcast. ``above`` is a bound on κ, if one is at hand."""
        lam, rank = lam / problem.unit, problem.modes.rank
        null, critical = lam == jnp.inf, (lam == 0) & (rank == T)
        # The slope at λ = 0 is infinite at T = rank, and overflows with eigenvalues off the scale.
        lam += no_derivative(lam, critical | ((lam == 0) & (rank < T) & (problem.floor > 0)))
        T = jnp.where(critical, 2 * T, T)
        kappa = solve(problem.modes, T, jnp.where(null, 1, lam), above)
        return cls(T, problem.resolved(kappa), null, critical)

    @property
    def level(self) -> Array:
        """κ, infinite where λ is."""
        return jnp.where(self.null, jnp.inf, self.kappa)

    def shares(self, modes: Modes) -> tuple[Shares, Array]:
        """The shares a and b of one stage, and its gain 1 / (T - df2)."""
        shares = modes.shares(self.level)
        return shares, inverse(jax.tree.map(jnp.sum, modes.df2(shares)).slack(self.T))

    def diverges(self, inherited: Array, real: Array, noise: Array) -> Array:
        """Whether the fit's variance is infinite, given its teacher's and its labels' make-up."""
        return (inherited & (real < 1) & ~self.null) | (self.critical & (noise > 0))


class Parts(NamedTuple):
    """The downstream risk, and the three terms of Theorem 4.5 that sum to it."""

    risk: Array
    bias: Array
    variance: Array
    collapse: Array


class Sums(NamedTuple):
    """All that the downstream risk needs of the modes. It depends on κ, and not on T.

    Attributes:
        error: the risk of the fit if it had no noise.
        missed: what the fit misses of its teacher.
        clean: both of those on clean data, to which ``more_error`` and ``more_missed`` add.
    """

    df1: Split
    df2: Split
    error: Array
    missed: Array
    clean: Array
    more_error: Array
    more_missed: Array

    @classmethod
    def at(
        cls, kappa: Array, modes: Modes, generators: Moments, slot: Values, real: Array
    ) -> "Sums":
        """For labels from ``generators[slot]``; ``kappa``, ``slot`` and ``real`` broadcast."""
        fake = 1 - real

        def terms(mode: Modes, lost: Array, variance: Array) -> Sums:
            a, b, _ = shares = mode.shares(kappa)
            power, lost = mode.power, fake * lost[slot]
            variance = mode.number * fake**2 * variance[slot]
            return cls(
                mode.df1(shares),
                mode.df2(shares),
                error=power * (b + a * lost) ** 2 + a * a * variance,
                missed=b * b * (power * (1 - lost) ** 2 + variance),
                clean=b * b * power,
                more_error=power * a * lost * (2 * b + a * lost) + a * a * variance,
                more_missed=b * b * (variance - power * lost * (2 - lost)),
            )

        cells = math.prod(jnp.broadcast_shapes(jnp.shape(slot), kappa.shape, real.shape))
        return sum_over_modes(terms, modes, generators.lost.T, generators.variance.T, cells=cells)

    def parts(
        self, problem: ModalProblem, generators: Moments, slot: Values, fit: Fit, real: Array
    ) -> Parts:
        """Mixed rows act as the mixed teacher, plus noise from the two teachers' disagreement."""
        echo = ratio(self.df2.whole + self.df2.rest, self.df2.slack(fit.T))  # of a unit of noise
        disagreement = real * (1 - real) * generators.gap(problem.modes)[slot]
        noise, inherited = problem.sigma**2 + disagreement, generators.diverged[slot]

        def guarded(value: Array, inherited: Values, noise: Array) -> Array:
            value += no_derivative(1 - real, inherited & (real == 1))  # any fake row diverges
            return jnp.where(fit.diverges(inherited, real, noise), jnp.inf, value)

        collapse = self.more_error + echo * (self.more_missed + disagreement)
        return Parts(
            guarded(self.error + echo * (self.missed + noise), inherited, noise),
            (1 + echo) * self.clean,
            guarded(echo * problem.sigma**2, False, problem.sigma),
            guarded(collapse, inherited, disagreement),
        )


def downstream(
    problem: ModalProblem, generators: Moments, slot: Values, fit: Fit, real: Array
) -> Parts:
    """The last stage, taught by ``generators[slot]``; a share ``real`` of rows keeps true labels.

    ``slot``, ``fit`` and ``real`` broadcast.
    """
    sums = Sums.at(fit.level, problem.modes, generators, slot, real)
    return sums.parts(problem, generators, slot, fit, real)
