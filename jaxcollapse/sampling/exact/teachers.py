"""The errors of the generators in one seed, in as few numbers as their symmetry allows.

The downstream fit is linear in its teacher. So each form offers a ``span``: a few vectors, and
the coefficients that make every generator from them. Only those vectors need a solve.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ...core.numerics import safe_sqrt
from ...core.variates import chi_squared, normal, split
from .whitened import Whitened

Span = tuple[Float[Array, "m width"], Float[Array, "n m"] | None]  # None: the vectors themselves


def direction(key: PRNGKeyArray, width: int, d: int, dimensions: Array) -> Float[Array, " width"]:
    """The first ``width`` coordinates of a uniform unit vector in ``dimensions`` ≤ d dimensions."""
    shown_key, hidden_key = split(key)
    z = jnp.where(jnp.arange(width) < dimensions, normal(shown_key, width, dimensions.dtype), 0)
    squared = (z * z).sum() + (chi_squared(hidden_key, dimensions - width) if width < d else 0)
    return z * jax.lax.rsqrt(jnp.where(squared > 0, squared, 1))


class Spherical(eqx.Module):
    """Errors with a uniform direction, as least squares leaves them: only the norms are kept."""

    radius: Float[Array, " n"]

    def span(self, key: PRNGKeyArray, world: Whitened, width: int) -> Span:
        return direction(key, width, world.d, world.rank)[None], self.radius[:, None]


class Planar(eqx.Module):
    """For Σ ∝ I: each error's part along w0, which is the first axis, and the norm of the rest."""

    along: Float[Array, " n"]
    across: Float[Array, " n"]

    def span(self, key: PRNGKeyArray, world: Whitened, width: int) -> Span:
        rest = jnp.pad(direction(key, width - 1, world.d - 1, world.rank - 1), (1, 0))
        vectors = jnp.stack([jnp.zeros_like(rest).at[0].set(1), rest])
        return vectors, jnp.stack([self.along, self.across], axis=1)


class Explicit(eqx.Module):
    """The whitened errors themselves."""

    errors: Float[Array, "n d"]

    def span(self, key: PRNGKeyArray, world: Whitened, width: int) -> Span:
        return self.errors, None

    def planar(self, world: Whitened) -> Planar:
        """All that an isotropic stage needs of them."""
        norm = safe_sqrt((world.signal**2).sum())
        axis = jnp.where(norm > 0, world.signal / norm, jnp.arange(world.d) == 0)
        along = (self.errors * axis).sum(axis=1)
        return Planar(along, safe_sqrt(((self.errors - along[:, None] * axis) ** 2).sum(axis=1)))


Teachers = Spherical | Planar | Explicit
