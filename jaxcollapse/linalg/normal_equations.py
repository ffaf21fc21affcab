"""Ridge regression on any rows by Cholesky factors, which every platform batches.

That squares the condition number, so each solve is refined once against the rows themselves, and
says whether it can be trusted.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..core.numerics import matmul
from . import lapack
from .products import gram

Weights = Float[Array, "m d"]


def solve(
    X: Float[Array, "rows d"], Y: Float[Array, "m rows"], shifts: Float[Array, " lam"]
) -> tuple[Float[Array, "lam m d"], Bool[Array, ""]]:
    """Minimise ‖X w - y‖² + shift ‖w‖², through the Gram matrix of X's shorter side."""
    one = _primal(X, Y) if len(X) >= X.shape[1] else _dual(X, Y)
    weights, trusted = jax.lax.map(one, shifts)
    return weights, trusted.all()


def _primal(X: Array, Y: Array) -> Callable[[Array], tuple[Weights, Array]]:
    """In units that give every column one size, so that their scales cost no accuracy."""
    scale = abs(X).max(axis=0)
    unused, scale = scale == 0, jnp.where(scale == 0, 1, scale)
    Z = X / scale
    matrix, moments = gram(Z), matmul(Y, Z)

    def one(shift: Array) -> tuple[Weights, Array]:
        penalty = jnp.where(unused, 1, shift / scale / scale)
        v, trusted = _refined(
            matrix, penalty, moments, lambda v: matmul(Y - matmul(v, Z.T), Z) - penalty * v
        )
        return v / scale, trusted

    return one


def _dual(X: Array, Y: Array) -> Callable[[Array], tuple[Weights, Array]]:
    unused = ~X.any(axis=1)
    matrix, Y = matmul(X, X.T), jnp.where(unused, 0, Y)

    def one(shift: Array) -> tuple[Weights, Array]:
        penalty = jnp.where(unused, 1, shift)
        alpha, trusted = _refined(
            matrix, penalty, Y, lambda a: Y - matmul(matmul(a, X), X.T) - penalty * a
        )
        return matmul(alpha, X), trusted

    return one


def _refined(
    matrix: Array, diagonal: Array, right: Array, residual: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """A correction below √eps leaves an error near eps. A tiny pivot betrays a null space."""
    matrix += jnp.diag(diagonal)
    factor, limit = lapack.cholesky(matrix), float(jnp.finfo(matrix.dtype).eps) ** 0.5
    first = lapack.cholesky_solve(factor, right)
    correction = lapack.cholesky_solve(factor, residual(first))
    small = abs(correction).max(axis=1) <= limit * abs(first).max(axis=1)
    regular = jnp.diagonal(factor) ** 2 > limit * jnp.diagonal(matrix)
    return first + correction, small.all() & regular.all()
