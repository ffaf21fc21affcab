"""Random weight vectors, of the kinds that one stage can make from the truth and its teacher."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from ...core import Synthetic
from ...core.numerics import Values
from ..modal import ModalProblem
from ..modes import ratio
from ..stage import Moments


@dataclasses.dataclass(frozen=True)
class Weights:
    """truth × w0 + drift + random × the teacher's fluctuation, mode by mode."""

    truth: Values
    drift: Values = 0.0
    random: Values = 0.0

    def __add__(self, other: "Weights") -> "Weights":
        return Weights(
            self.truth + other.truth, self.drift + other.drift, self.random + other.random
        )

    def __sub__(self, other: "Weights") -> "Weights":
        return self + other * -1

    def __mul__(self, factor: Values) -> "Weights":
        return Weights(self.truth * factor, self.drift * factor, self.random * factor)


TRUTH = Weights(1.0)


class Teacher(NamedTuple):
    """Who labels a stage's synthetic rows: the last generator, with the stage's shifts.

    Attributes:
        moments: the generator's own.
        shift, shift_variance: the latter scaled as the variance of ``moments`` is.
    """

    problem: ModalProblem
    moments: Moments
    shift: Values
    shift_variance: Values

    @classmethod
    def of(cls, problem: ModalProblem, moments: Moments, synthetic: Synthetic | None) -> "Teacher":
        """Shifts that are left out are 0."""
        if synthetic is None:
            return cls(problem, moments, 0.0, 0.0)
        shift = 0.0 if synthetic.shift is None else synthetic.shift
        variance = 0.0 if synthetic.shift_variance is None else synthetic.shift_variance
        return cls(problem, moments, shift, problem.scale * variance)

    @property
    def error(self) -> Weights:
        """Its weights less w0."""
        drift = 0.0 if self.moments.drift is None else self.moments.drift
        return Weights(-self.moments.lost, drift + self.shift, 1.0)

    def product(self, x: Weights, y: Weights, spectrum: Array | None = None) -> Array:
        """E s_j x_j y_j for each mode, on rows of this spectrum or else the problem's scale."""
        problem = self.problem
        variance = problem.modes.number * (self.moments.variance + self.shift_variance)
        if problem.w0 is None:  # nothing drifts, and all rows have the problem's spectrum
            return problem.modes.power * x.truth * y.truth + variance * x.random * y.random
        means = (x.truth * problem.w0 + x.drift) * (y.truth * problem.w0 + y.drift)
        scaled = problem.scale * means + variance * x.random * y.random
        return scaled if spectrum is None else scaled * ratio(spectrum, problem.scale)

    def passed_on(self, keep: Array, lost: Array, variance: Array, diverged: Array) -> Moments:
        """What a fit adds to its generator's error, if it keeps this share of the shifts too."""
        drift = None if self.problem.w0 is None else jnp.broadcast_to(keep * self.shift, keep.shape)
        return Moments(lost, variance + keep * keep * self.shift_variance, diverged, drift)
