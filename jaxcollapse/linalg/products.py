"""Gram matrices, which take most of a dense stage's arithmetic."""

from itertools import pairwise

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.numerics import matmul


def _columns(X: Array) -> Array:
    """Xᵀ, laid out in memory. XLA's CPU product is twice as slow if it has to transpose."""
    return jax.lax.optimization_barrier(X.T)


def gram(X: Float[Array, "rows d"]) -> Float[Array, "d d"]:
    """Xᵀ X."""
    columns = _columns(X)
    return matmul(columns, columns.T)


def upper_gram(R: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """The upper triangle of Rᵀ R for a triangular R. Skipping zeros by blocks saves 60%."""
    columns, d = _columns(R), len(R)
    bands = [
        jnp.pad(matmul(columns[a:b, :b], columns[a:, :b].T), ((0, 0), (a, 0))) for a, b in _spans(d)
    ]
    return jnp.concatenate(bands)


def lower_bands(columns: Float[Array, "d rows"]) -> list[Array]:
    """The lower triangle of Xᵀ X, given Xᵀ, in bands of rows. That saves a third."""
    return [matmul(columns[a:b], columns[:b].T) for a, b in _spans(len(columns))]


def joined(bands: list[Array]) -> Float[Array, "d d"]:
    """A matrix with the lower triangle that the bands hold."""
    d = bands[-1].shape[1]
    return jnp.concatenate([jnp.pad(band, ((0, 0), (0, d - band.shape[1]))) for band in bands])


def lower_gram(X: Float[Array, "rows d"]) -> Float[Array, "d d"]:
    """A matrix with the lower triangle of Xᵀ X."""
    return joined(lower_bands(_columns(X)))


def times_upper(X: Float[Array, "rows d"], R: Float[Array, "k d"]) -> Float[Array, "k rows"]:
    """R Xᵀ for an upper triangular R, skipping its zeros by blocks."""
    return jnp.concatenate([matmul(R[a:b, a:], X[:, a:].T) for a, b in _spans(len(R))])


def _spans(d: int) -> list[tuple[int, int]]:
    return list(pairwise((0, d) if d < 96 else (0, d // 3, 2 * d // 3, d)))
