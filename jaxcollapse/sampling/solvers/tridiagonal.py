"""One reduction to tridiagonal form serves every λ. For float64 on CPU, and modest conditioning."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...model.numerics import matmul, unbatched_on_cpu
from .. import lapack
from .system import Errors, System


class _Reduction:
    """A symmetric matrix as Q J Qᵀ, with J tridiagonal and Q a product of reflections."""

    def __init__(self, matrix: Float[Array, "k k"]) -> None:
        packed, self.diagonal, self.beside, self.taus = lapack.tridiagonal(matrix)
        self.reflections = packed[1:, :-1]

    def rotate(self, rows: Float[Array, "... k"], *, back: bool = False) -> Float[Array, "... k"]:
        """Each row times Q, or times Qᵀ on the way back."""
        if len(self.diagonal) == 1:
            return rows

        def reflect(reflections: Array, taus: Array, rows: Array) -> Array:
            return jax.lax.linalg.ormqr(reflections, taus, rows.T, transpose=not back).T

        flat = rows.reshape(-1, rows.shape[-1])
        rest = unbatched_on_cpu(reflect)(self.reflections, self.taus, flat[:, 1:])
        return jnp.concatenate([flat[:, :1], rest], axis=1).reshape(rows.shape)

    def solve(self, lam: Float[Array, "lam 1 1"], rows: Array) -> Float[Array, "lam m k"]:
        """(J + λ)⁻¹ on each row, by elimination, which needs no pivoting here."""
        shape = jnp.broadcast_shapes(lam.shape, rows.shape)
        lam, zero = lam[..., 0], jnp.zeros(shape[:-1], rows.dtype)

        def eliminate(carry: tuple[Array, Array], x: tuple[Array, ...]) -> tuple[tuple, tuple]:
            (ratio, value), (before, diagonal, after, right) = carry, x
            inverse = 1 / (diagonal + lam - before * ratio)
            carry = after * inverse, (right - before * value) * inverse
            return carry, carry

        def substitute(following: Array, x: tuple[Array, Array]) -> tuple[Array, Array]:
            solution = x[1] - x[0] * following
            return solution, solution

        bands = jnp.pad(self.beside, (1, 0)), self.diagonal, jnp.pad(self.beside, (0, 1))
        _, steps = jax.lax.scan(eliminate, (zero, zero), (*bands, jnp.moveaxis(rows, -1, 0)))
        return jnp.moveaxis(jax.lax.scan(substitute, zero, steps, reverse=True)[1], 0, -1)


def wide(system: System, lams: Float[Array, " lam"]) -> Errors:
    """Reduce the k × k kernel matrix."""
    reduction, lam = _Reduction(system.kernel()), lams[:, None, None]

    def solve(rows: Array) -> Array:
        return reduction.rotate(reduction.solve(lam, reduction.rotate(rows)), back=True)

    return system.dual_errors(solve, lam)


def tall(system: System, lams: Float[Array, " lam"]) -> Errors:
    """For T ≥ d, reduce the sample covariance S: (S + λ)(w - w0) = Xᵀ r - λ w0 cancels nothing."""
    root = jnp.sqrt(system.spectrum)
    X, lam = system.R * root, lams[:, None, None]
    reduction = _Reduction(matmul(X.T, X))
    moments, w0 = reduction.rotate(jnp.stack([matmul(system.residuals, X), system.signals / root]))
    return root * reduction.rotate(reduction.solve(lam, moments - lam * w0), back=True)
