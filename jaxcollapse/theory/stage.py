"""One stage: T Gaussian rows, a teacher's noisy labels, and a ridge fit.

Everything is in units of risk, that is, scaled by the eigenvalues. With a = s / (s + κ) and
b = 1 - a, a stage multiplies the teacher by a. What it misses acts as more label noise, and all
that noise adds a² / (T - df2) of itself to each mode's variance.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..core.numerics import Values
from .fixed_point import solve, spare
from .modal import ModalProblem
from .modes import Modes, Shares, inverse, no_derivative, ratio


class Moments(NamedTuple):
    """The first two moments of a random model, mode by mode.

    Attributes:
        lost: the share of w0 that its mean lacks, so that E w_j = (1 - lost_j) w0_j.
        variance: Var w_j times the problem's ``scale``, which is s_j.
        diverged: whether the variance is in fact infinite. The arrays stay finite.
        drift: what shifts have added to its mean, if any can have.
    """

    lost: Float[Array, "*n d"]
    variance: Float[Array, "*n d"]
    diverged: Bool[Array, "*n"]
    drift: Float[Array, "*n d"] | None = None

    def gap(self, problem: ModalProblem) -> Array:
        """The model's own risk, E‖w - w0‖²_Σ, where it is finite."""
        modes = problem.modes
        if self.drift is None or problem.w0 is None:
            return (modes.power * self.lost**2 + modes.number * self.variance).sum(-1)
        error = self.drift - self.lost * problem.w0
        return (
            modes.spectrum * error**2 + ratio(modes.spectrum, problem.scale) * self.variance
        ).sum(-1)

    def risk(self, problem: ModalProblem) -> Array:
        """The same, and inf where it has diverged."""
        return jnp.where(self.diverged, jnp.inf, self.gap(problem))


class Change(NamedTuple):
    """A stage keeps a share of its teacher's error on each mode, and adds an error of its own.

    Attributes:
        drop: 1 - keep, with all its digits.
    """

    keep: Values
    drop: Values
    added: Moments

    def applied(self, teacher: Moments) -> Moments:
        """The model that the stage fits."""
        lost, variance, diverged, drift = self.added
        if teacher.drift is not None:
            drift += self.keep * teacher.drift
        lost, variance = lost + self.keep * teacher.lost, variance + self.keep**2 * teacher.variance
        return Moments(lost, variance, diverged, drift)


class Fit(NamedTuple):
    """A sample size, a ridge and perhaps a width, solved. Limits get finite stand-ins and a flag.

    Attributes:
        null: λ is infinite, so the fit is zero.
        critical: λ = 0 and T equals the rank or a smaller width, where any noise gives an
            infinite variance.
        square: λ = 0 and the width equals the rank, which T does not fall short of.
    """

    T: Array
    lam: Array
    kappa: Array
    null: Array
    critical: Array
    width: Array | None = None
    square: Array | bool = False

    @classmethod
    def solve(
        cls,
        problem: ModalProblem,
        T: Array,
        lam: Array,
        *,
        width: Array | None = None,
        stretch: Array | float = 1.0,
        above: Array | None = None,
    ) -> "Fit":
        """``T`` and ``lam`` broadcast. ``stretch`` multiplies λ, and ``above`` may bound κ."""
        lam, rank = lam / problem.unit, problem.modes.rank
        null, ridgeless = lam == jnp.inf, lam == 0
        critical = ridgeless & ((rank if width is None else jnp.minimum(rank, width)) == T)
        square: Array | bool = False
        if width is not None:
            square = ridgeless & (width == rank) & (rank <= T)
            width = jnp.where(square, 2 * width, width)
        # The slope at λ = 0 is infinite on a threshold, and overflows with raised eigenvalues.
        lam += no_derivative(
            lam, critical | square | (ridgeless & (rank < T) & (problem.floor > 0))
        )
        T, lam = jnp.where(critical, 2 * T, T), stretch * jnp.where(null, 1, lam)
        kappa = solve(problem.modes, T, lam, width, above)
        return cls(T, lam, problem.resolved(kappa), null, critical, width, square)

    @property
    def level(self) -> Array:
        """κ, infinite where λ is."""
        return jnp.where(self.null, jnp.inf, self.kappa)

    def shares(self, modes: Modes) -> tuple[Shares, Array]:
        """The shares a and b of one stage, and its gain 1 / (T - df2)."""
        shares = modes.shares(self.level)
        return shares, inverse(jax.tree.map(jnp.sum, modes.df2(shares)).slack(self.T))

    def spare(self, modes: Modes) -> tuple[Array, Array]:
        """T - df1, and 1 - df1 / p."""
        df1 = jax.tree.map(jnp.sum, modes.df1(modes.shares(self.kappa)))
        return spare(df1, modes.rank, self.kappa, self.T, self.lam, self.width)

    def diverges(self, inherited: Values, noise: Array) -> Array:
        """Whether the fit's variance is infinite, given whether its labels' is, and their noise."""
        return (inherited & ~self.null) | (self.critical & (noise > 0))
