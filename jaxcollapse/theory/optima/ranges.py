"""Maps from the unit cube to the values that a parameter may take."""

import math
from typing import Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...core.numerics import Values

_SCALES = {
    "linear": (lambda x: x, lambda x: x),
    "log": (jnp.log, jnp.exp),
    "signed log": (jnp.arcsinh, jnp.sinh),
}
STEEPNESS = 12.0  # an eigenvalue can rise to e^6 times its start, beside others that fall to 0


class Range(eqx.Module):
    """A parameter's bounds, and the part of them that the open unit interval covers.

    The two differ for a ridge: it is spread on a log scale, whose ends stand for 0 and inf.
    """

    bounds: Values
    covered: Values
    scale: Literal["linear", "log", "signed log"] = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def start(self) -> np.ndarray:
        """NaN for each number that the parameter holds: the descent picks its own starts."""
        return np.full(math.prod(self.shape), np.nan)

    @property
    def inner(self) -> np.ndarray:
        """A low value that is not 0. A recursion that holds there holds over the whole range."""
        return np.full(self.shape, self.covered[0] or self.covered[1] / 2)

    def at(self, x: Array) -> Array:
        """The parameter at the point ``x``."""
        there, back = _SCALES[self.scale]
        low, high = there(self.covered)
        value = back(low + (high - low) * x)
        value = jnp.where(x <= 0, self.bounds[0], jnp.where(x >= 1, self.bounds[1], value))
        return value.reshape(self.shape)


class Spectra(eqx.Module):
    """The spectra with the trace and the zeros of ``inner``, which is at the cube's centre."""

    inner: Values

    @property
    def start(self) -> np.ndarray:
        """The centre. A random point of so large a cube would be a poor start."""
        return np.full(len(self.inner), 0.5)

    def at(self, x: Array) -> Array:
        """The spectrum at the point ``x``."""
        spectrum = self.inner * jnp.expm1(STEEPNESS * x)
        return spectrum * (self.inner.sum() / spectrum.sum())
