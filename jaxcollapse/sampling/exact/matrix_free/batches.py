"""Loops that stay cheap under ``vmap``."""

import jax
from jaxtyping import Array


@jax.custom_batching.custom_vmap
def most_in_batch(value: Array) -> Array:
    """The value itself, or under ``vmap`` the largest of the batch.

    A loop with such a bound runs for the whole batch at once. With a bound for each member, every
    turn would copy all that the loop carries.
    """
    return value


@most_in_batch.def_vmap
def _over_batch(size: int, batched: list[bool], values: Array) -> tuple[Array, bool]:
    return most_in_batch(values.max(axis=0)), False
