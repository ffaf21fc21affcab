"""From any design to the triangular one that the routes solve."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..core import Design
from ..core.numerics import matmul
from . import lapack


def triangulate(
    design: Design, labels: Float[Array, "m rows"], singular: bool = False
) -> tuple[Float[Array, "k d"], Float[Array, "m k"], Bool[Array, " k"]]:
    """Rotate rows and labels together so that the design is triangular.

    Also returns which rows carry anything. If the design may be ``singular``, an SVD decides.
    """
    X = jnp.where(design.live[:, None], design.X, 0)
    labels = jnp.where(design.live, labels, 0)
    rank = design.T
    if singular:
        left, values = lapack.left_singular(X)
        kept = values > 2 * max(X.shape) ** 0.5 * jnp.finfo(X.dtype).eps * values[0]
        X, labels = matmul((left * kept).T, X), matmul(labels, left * kept)
        rank = kept.sum().astype(X.dtype)
    Q = lapack.q_factor(X)
    live = jnp.arange(Q.shape[1], dtype=X.dtype) < rank
    R = matmul(Q.T, X)
    R -= jax.lax.stop_gradient(jnp.tril(R, -1))  # exact zeros, which keep their derivative
    return jnp.where(live[:, None], R, 0), jnp.where(live, matmul(labels, Q), 0), live
