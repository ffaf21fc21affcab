"""The two products that take nearly all of the time."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ....core.numerics import matmul

FEW = 2  # up to this many vectors, XLA's matrix product is twice as slow as the forms below


def overlaps(vectors: Float[Array, "m d"], rows: Float[Array, "k d"]) -> Float[Array, "m k"]:
    """Each vector's product with each row."""
    if len(vectors) > FEW:
        return matmul(vectors, rows.T)
    return jnp.stack([_sums([vector * row for row in rows]) for vector in vectors])


def _sums(terms: list[Array]) -> Array:
    """One reduction for them all, which reads its rows in place: a product would copy them."""
    zeros = [jnp.zeros((), term.dtype) for term in terms]
    add = lambda these, those: [a + b for a, b in zip(these, those, strict=True)]  # noqa: E731
    return jnp.stack(jax.lax.reduce(terms, zeros, add, (0,)))


def combine(weights: Float[Array, "m k"], rows: Float[Array, "k d"]) -> Float[Array, "m d"]:
    """Weighted sums of a few rows."""
    if len(weights) > FEW:
        return matmul(weights, rows)
    return jnp.asarray(sum(weights[:, i, None] * row for i, row in enumerate(rows)))


def remove(vectors: Float[Array, "m d"], directions: Float[Array, "k d"]) -> Float[Array, "m d"]:
    """The vectors less their parts along orthonormal directions."""
    return vectors - combine(overlaps(vectors, directions), directions)
