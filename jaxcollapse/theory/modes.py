"""What a ridge at level κ does to each mode, in forms that neither cancel nor overflow."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Inexact


@jax.custom_jvp
def ratio(x: Array, y: Array) -> Array:
    """``x / y``. JAX's own derivative squares ``y``, which overflows float32 below 1e-19."""
    return x / y


@ratio.defjvp
def _ratio_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    quotient = ratio(*primals)
    return quotient, (tangents[0] - quotient * tangents[1]) * inverse(primals[1])


def inverse(y: Array) -> Array:
    """``1 / y``, likewise."""
    return ratio(jnp.ones_like(y), y)


class Shares(NamedTuple):
    """The shares a = s / (s + κ) that a stage learns, and b = 1 - a that it misses.

    Attributes:
        strong: where s > |κ|, so that a is near 1 and only b has all its digits.
    """

    a: Inexact[Array, "..."]
    b: Inexact[Array, "..."]
    strong: Bool[Array, "..."]

    @classmethod
    def of(cls, spectrum: Array, kappa: Array) -> "Shares":
        """A zero eigenvalue is never learnt, even at κ = 0. κ may be complex."""
        strong, total = spectrum > abs(kappa), spectrum + kappa
        lesser = ratio(jnp.where(strong, kappa, spectrum), jnp.where(total == 0, 1, total))
        greater = 1 - lesser
        return cls(jnp.where(strong, greater, lesser), jnp.where(strong, lesser, greater), strong)

    def df2(self) -> "Split":
        """Each mode's a²."""
        rest = jnp.where(self.strong, -self.b * (1 + self.a), self.a * self.a)
        return Split(self.strong.astype(self.a.real.dtype), rest)


class Split(NamedTuple):
    """Degrees of freedom as a count of the strong modes, plus a small rest."""

    whole: Array
    rest: Array

    def slack(self, T: Array) -> Array:
        """T minus the degrees of freedom. The large terms cancel exactly, even near T = d."""
        return (T - self.whole) - self.rest
