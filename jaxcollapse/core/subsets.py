"""Sampling rows without replacement, in time that does not grow with the pool."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray


def partial_shuffle(
    key: PRNGKeyArray, order: Int[Array, " room"], filled: Int[Array, ""], size: int
) -> Int[Array, " room"]:
    """Move a uniform sample of ``size`` of the first ``filled`` entries to the front.

    These are the first steps of a Fisher-Yates shuffle, which may start from any arrangement.
    """
    places = jnp.arange(size, dtype=jnp.int32)
    partners = jax.random.randint(key, (size,), places, jnp.maximum(filled, places + 1), jnp.int32)

    def swap(order: Array, pair: Array) -> tuple[Array, None]:
        return order.at[pair].set(order[pair[::-1]]), None

    return jax.lax.scan(swap, order, jnp.stack([places, partners], axis=1))[0]
