"""Errors on many test rows, a block of them at a time."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

BLOCK = 1024  # test rows whose predictions, or kernel values, exist at one time


def blocks(rows: int, most: int = BLOCK) -> tuple[int, Array]:
    """The size of equal blocks, and where each starts. The last may overlap the one before."""
    count = math.ceil(rows / most)
    size = math.ceil(rows / count)
    return size, jnp.arange(count, dtype=jnp.int32) * size


def squared_error(predicted: Array, true: Array) -> Array:
    """The loss of regression."""
    return (predicted - true) ** 2


def mean_squared_error(
    predict: Callable[[Array], Array], X: Array, y: Float[Array, " rows"]
) -> Float[Array, "*fits"]:
    """The error of each fit that ``predict`` evaluates."""
    return mean_loss(squared_error, predict, X, y)


def mean_loss(
    loss: Callable[[Array, Array], Array],
    predict: Callable[[Array], Array],
    X: Array,
    y: Array,
    whole: bool = False,
) -> Float[Array, "*fits"]:
    """The mean of ``loss(predicted, true)`` for each fit that ``predict`` evaluates.

    ``whole`` gives it all the rows at once, as each call may cost a fit.
    """
    size, starts = blocks(len(X), len(X) if whole else BLOCK)

    @jax.checkpoint
    def total(start: Array) -> Array:
        rows, targets = (jax.lax.dynamic_slice_in_dim(part, start, size) for part in (X, y))
        new = jnp.arange(size) >= start + size - len(X)
        values = predict(rows)
        losses = loss(values.reshape(size, -1), targets[:, None])
        return jnp.where(new[:, None], losses, 0).sum(0).reshape(values.shape[1:])

    return jax.lax.map(total, starts).sum(0) / len(X)
