"""Squared distances between rows, through one matrix product wherever that keeps their digits."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.numerics import matmul
from .fallback import unless


@jax.custom_jvp
def squared_distances(
    X: Float[Array, "rows d"], Z: Float[Array, "columns d"], gamma: Array
) -> Float[Array, "rows columns"]:
    """‖x - z‖², exact enough for exp(-γ ‖x - z‖²).

    ‖x‖² + ‖z‖² - 2 x·z cancels for rows that lie many bandwidths from the centre. The differences
    themselves are then taken, a row at a time.
    """
    eps, (A, B) = float(jnp.finfo(X.dtype).eps), _centred(X, Z)
    left, right = (A * A).sum(1), (B * B).sum(1)
    safe = gamma * (left.max() + right.max()) < eps ** (-1 / 3)

    def from_differences(X: Array) -> Array:
        return jax.lax.map(lambda x: -((x - Z) ** 2).sum(1) / 2, X)

    products = unless(safe, matmul(A, B.T), from_differences, X)
    norms = jnp.where(safe, left[:, None] + right, 0)
    squared = norms - 2 * products
    return jnp.where(squared < 8 * eps * norms, 0, squared)  # equal rows are exactly so


@squared_distances.defjvp
def _tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (A, B), (dX, dZ, _) = _centred(*primals[:2]), tangents
    own = (A * dX).sum(1)[:, None] + (B * dZ).sum(1)
    return squared_distances(*primals), 2 * (own - matmul(dX, B.T) - matmul(A, dZ.T))


def _centred(X: Array, Z: Array) -> tuple[Array, Array]:
    centre = jax.lax.stop_gradient(Z.mean(0))
    return X - centre, Z - centre
