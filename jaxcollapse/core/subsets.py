"""Sampling rows without replacement, in time that does not grow with the pool."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray


def distinct_places(key: PRNGKeyArray, pool: Int[Array, ""], size: int) -> Int[Array, " size"]:
    """A uniform sample of ``size`` of the numbers below ``pool``, in random order.

    It is the start of a Fisher-Yates shuffle, whose step i swaps place i with a later partner.
    In place of making the swaps in turn, this traces where each number came from, all at once.
    Entries past the ``pool``-th are their own places, and a larger ``size`` only adds entries.
    """
    step = jnp.arange(size, dtype=jnp.int32)
    partner = jax.random.randint(key, (size,), step, jnp.maximum(pool, step + 1), jnp.int32)

    # What place i holds when its step comes: that of the last step to swap with it, or else i.
    writer = jnp.full(size, -1, jnp.int32)
    writer = writer.at[jnp.where(partner > step, partner, size)].max(step, mode="drop")
    held = jnp.where(writer < 0, step, writer)
    held = jax.lax.fori_loop(0, size.bit_length(), lambda _, held: held[held], held)

    # Step i takes its partner's own number, unless an earlier step had the same partner.
    partner, step = jax.lax.sort((partner, step), num_keys=2)
    taken = jnp.where(
        (partner == jnp.roll(partner, 1)).at[0].set(False), held[jnp.roll(step, 1)], partner
    )
    return jnp.zeros_like(step).at[step].set(taken)
