"""Choose the few directions that best cover many vectors.

The rows drawn depend on the directions, signs included. Singular vectors would turn rounding into
another design, so the choice is greedy: the longest vector, then the longest remainder.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .products import combine, overlaps

# A remainder this much shorter than the longest vector waits for a later step. Its direction
# would magnify rounding, and often it is covered by then.
SHORTEST = 0.03


def largest(sizes: Float[Array, " m"]) -> Array:
    """``argmax``, with a slight preference that keeps rounding from deciding between equals."""
    return jnp.argmax(sizes * jnp.linspace(1, 0.9, len(sizes), dtype=sizes.dtype))


def leading_directions(vectors: Float[Array, "m d"], most: int) -> tuple[Array, Array]:
    """Up to ``most`` nearly orthonormal rows, and their number. The other rows are zero.

    Remainders shorter than 1 get no direction. This is a pivoted Cholesky factorisation.
    """
    gram, m = overlaps(vectors, vectors), len(vectors)
    lengths = jnp.diagonal(gram)
    least = jnp.maximum(SHORTEST**2 * lengths.max(), 1)
    # Each row holds a direction's products with the vectors, then its coefficients in them.
    table = jnp.concatenate([gram, jnp.eye(m, dtype=gram.dtype)], axis=1)

    def choose(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        chosen, lengths, count = state
        best = largest(jnp.where(lengths > least, lengths, 0))
        wanted = lengths[best] > least
        row = table[best] - (chosen[:, best, None] * chosen).sum(axis=0)
        row = jnp.where(wanted, row * jax.lax.rsqrt(lengths[best]), 0)
        return chosen.at[i].set(row), lengths - row[:m] ** 2, count + wanted

    start = jnp.zeros((most, 2 * m), gram.dtype), lengths, jnp.int32(0)
    chosen, _, count = jax.lax.fori_loop(0, most, choose, start)
    return combine(chosen[:, m:], vectors), count
