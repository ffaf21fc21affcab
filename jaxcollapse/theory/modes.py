"""What a ridge at level κ does to each mode, in forms that neither cancel nor overflow."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Inexact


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


def no_derivative(x: Array, where: Array | bool) -> Array:
    """Zero, with a NaN derivative in ``x`` at the places named, at which ``x`` must be 0."""
    return 0 * jnp.sqrt(jnp.where(where, x, 1))


class Modes(NamedTuple):
    """The eigenvalues of Σ, or nodes that each stand for many of them. Zeros add nothing.

    Attributes:
        spectrum: s.
        number: how many modes each stands for. A node's may be negative.
        power: their part of the null risk, Σ s w0².
        centre: the middle of the node's panel, all of which is strong or weak together.
        whole: whole numbers that add up, over a panel, to its modes.
    """

    spectrum: Float[Array, " d"]
    number: Float[Array, " d"]
    power: Float[Array, " d"]
    centre: Float[Array, " d"]
    whole: Float[Array, " d"]

    @property
    def rank(self) -> Array:
        """The number of positive eigenvalues."""
        return jnp.where(self.spectrum > 0, self.whole, 0).sum()

    @property
    def trace(self) -> Array:
        """The sum of the eigenvalues."""
        return (self.number * self.spectrum).sum()

    @property
    def smallest(self) -> Array:
        """The least positive eigenvalue."""
        return jnp.where(self.spectrum > 0, self.spectrum, jnp.inf).min()

    def shares(self, kappa: Array) -> "Shares":
        """A zero eigenvalue is never learnt, even at κ = 0. κ may be complex."""
        strong, total = self.centre > abs(kappa), self.spectrum + kappa
        lesser = ratio(jnp.where(strong, kappa, self.spectrum), jnp.where(total == 0, 1, total))
        greater = 1 - lesser
        return Shares(
            jnp.where(strong, greater, lesser), jnp.where(strong, lesser, greater), strong
        )

    def df1(self, shares: "Shares") -> "Split":
        """Each mode's part of Σ a."""
        a, b, strong = shares
        return Split(jnp.where(strong, self.whole, 0), self.number * jnp.where(strong, -b, a))

    def df2(self, shares: "Shares") -> "Split":
        """Each mode's part of Σ a²."""
        a, b, strong = shares
        rest = jnp.where(strong, -b * (1 + a), a * a)
        return Split(jnp.where(strong, self.whole, 0), self.number * rest)


class Shares(NamedTuple):
    """The shares a = s / (s + κ) that a stage learns, and b = 1 - a that it misses.

    Attributes:
        strong: where s is above about |κ|, so that a is near 1 and only b has all its digits.
    """

    a: Inexact[Array, "..."]
    b: Inexact[Array, "..."]
    strong: Bool[Array, "..."]


class Split(NamedTuple):
    """Degrees of freedom as a count of the strong modes, plus a small rest."""

    whole: Array
    rest: Array

    def slack(self, T: Array) -> Array:
        """T minus the degrees of freedom. The large terms cancel exactly, even near T = d."""
        return (T - self.whole) - self.rest
