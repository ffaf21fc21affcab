"""A QR decomposition that keeps the digits of every row, however unlike their sizes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..core.numerics import matmul


class Pivoted(NamedTuple):
    """A[:, order] = Q R, with the zero columns last.

    Attributes:
        rivals: for each row of R, the largest row of A that was still to be reduced. Its rounding
            is all through that row of R.
    """

    Q: Float[Array, "long k"]
    R: Float[Array, "k k"]
    order: Int[Array, " k"]
    rivals: Float[Array, " k"]


def pivoted_qr(A: Float[Array, "long k"]) -> Pivoted:
    """Householder's method on the longest column left, and the row of its largest entry.

    JAX's own pivoted QR does not choose rows, and does not run on a TPU.
    """
    (long, k), sizes = A.shape, jnp.linalg.norm(A, axis=1)

    def reflect(state: tuple[Array, Array, Array], j: Array) -> tuple[tuple, tuple]:
        A, turn, done = state  # turn holds the step at which each row was chosen, or k
        left = jnp.where((turn == k)[:, None], A, 0)
        column = jnp.argmax(jnp.where(done, -1, (left * left).sum(0)))
        x, length = left[:, column], jnp.linalg.norm(left[:, column])
        row = jnp.argmax(jnp.where(turn == k, jnp.abs(x), -1))
        head = x[row] + jnp.copysign(length, x[row])
        v = (x / jnp.where(length > 0, head, 1)).at[row].set(1)
        tau = jnp.where(length > 0, jnp.abs(head) / length, 0)
        A -= tau * jnp.outer(v, jnp.where(done, 0, matmul(v, A)))
        rival = jnp.where(turn == k, sizes, 0).max()
        return (A, turn.at[row].set(j), done.at[column].set(True)), (v, tau, column, rival)

    start, steps = (
        (A, jnp.full(long, k, jnp.int32), jnp.zeros(k, bool)),
        jnp.arange(k, dtype=jnp.int32),
    )
    (A, turn, _), (vs, taus, order, rivals) = jax.lax.scan(reflect, start, steps)
    rows = jnp.argsort(turn)
    Q = jax.lax.linalg.householder_product(vs.T[rows], taus)
    return Pivoted(Q[jnp.argsort(rows)], jnp.triu(A[rows[:k]][:, order]), order, rivals)
