"""The last stage over a whole grid, when it is ridge regression on one kind of row."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from ..core.numerics import Values
from ..core.stage import Mix
from .blocks import sum_over_modes
from .modal import ModalProblem
from .modes import Modes, Split, no_derivative, ratio
from .stage import Fit, Moments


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
        self, problem: ModalProblem, generators: Moments, slot: Values, fit: Fit, mix: Mix
    ) -> Parts:
        """Mixed rows act as the mixed teacher, plus noise from the two teachers' disagreement."""
        real = mix.real
        echo = ratio(self.df2.whole + self.df2.rest, self.df2.slack(fit.T))  # of a unit of noise
        disagreement = mix.spread * generators.gap(problem)[slot]
        noise, inherited = mix.noise + disagreement, generators.diverged[slot]

        def guarded(value: Array, inherited: Values, noise: Array) -> Array:
            value += no_derivative(1 - real, inherited & (real == 1))  # any fake row diverges
            return jnp.where(fit.diverges(inherited & (real < 1), noise), jnp.inf, value)

        collapse = self.more_error + echo * (self.more_missed + disagreement)
        return Parts(
            guarded(self.error + echo * (self.missed + noise), inherited, noise),
            (1 + echo) * self.clean,
            guarded(echo * problem.sigma**2, False, problem.sigma),
            guarded(collapse, inherited, disagreement),
        )


def downstream(
    problem: ModalProblem, generators: Moments, slot: Values, fit: Fit, mix: Mix
) -> Parts:
    """The last stage, taught by ``generators[slot]``. ``slot``, ``fit`` and ``mix`` broadcast."""
    sums = Sums.at(fit.level, problem.modes, generators, slot, mix.real)
    return sums.parts(problem, generators, slot, fit, mix)
