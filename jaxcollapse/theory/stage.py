"""One stage: T Gaussian rows, a teacher's noisy labels, and a ridge fit.

Everything is in units of risk, that is, scaled by the eigenvalues. With a = s / (s + κ) and
b = 1 - a, a stage multiplies the teacher by a. What it misses acts as more label noise, and all
that noise adds a² / (T - df2) of itself to each mode's variance.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .fixed_point import solve
from .modal import ModalProblem
from .modes import Modes, Shares, inverse, no_derivative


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
