"""One reduction to tridiagonal form serves every λ. For float64 on CPU, and modest conditioning."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.numerics import matmul, unbatched_on_cpu
from . import lapack
from .products import upper_gram
from .system import Errors, System


class Reduction:
    """A symmetric matrix, given by its lower triangle, as Q J Qᵀ, with J tridiagonal.

    Its vectors run along the first axis, so that a sweep over J serves them all at once.
    """

    def __init__(self, matrix: Float[Array, "k k"]) -> None:
        packed, self.diagonal, self.beside, taus = lapack.tridiagonal(matrix)
        # Q leaves the first coordinate alone: its first reflection is the identity.
        self.reflections, self.taus = jnp.roll(packed, 1, axis=1), jnp.pad(taus, (1, 0))

    def rotate(
        self, vectors: Float[Array, "k ..."], *, back: bool = False
    ) -> Float[Array, "k ..."]:
        """Qᵀ times each vector, or Q on the way back."""

        def reflect(reflections: Array, taus: Array, flat: Array) -> Array:
            return jax.lax.linalg.ormqr(reflections, taus, flat.T, left=False, transpose=back).T

        flat = vectors.reshape(len(vectors), -1)
        return unbatched_on_cpu(reflect)(self.reflections, self.taus, flat).reshape(vectors.shape)

    def solve(
        self, shifts: Float[Array, " lam"], vectors: Float[Array, "k m #lam"]
    ) -> Float[Array, "k m lam"]:
        """(J + shift)⁻¹ times each vector, or NaN if that matrix is not positive definite."""

        def eliminate(carry: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple, tuple]:
            (inverse, previous), (diagonal, below, right) = carry, row
            ratio = below * inverse
            pivot = diagonal + shifts - below * ratio
            carry = jnp.where(pivot > 0, 1 / pivot, jnp.nan), right - ratio * previous
            return carry, carry

        def substitute(later: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
            inverse, right, above = row
            x = (right - above * later) * inverse
            return x, x

        zero = jnp.zeros((vectors.shape[1], len(shifts)), vectors.dtype)
        below, above = jnp.pad(self.beside, (1, 0)), jnp.pad(self.beside, (0, 1))
        _, reduced = jax.lax.scan(eliminate, (zero[0], zero), (self.diagonal, below, vectors))
        return jax.lax.scan(substitute, zero, (*reduced, above), reverse=True)[1]

    def solve_shifted(
        self, shift: Float[Array, "lam 1 1"], rows: Float[Array, "*lam m k"]
    ) -> Float[Array, "lam m k"]:
        """(matrix + shift)⁻¹ on each row."""
        vectors = self.rotate(rows.reshape(-1, *rows.shape[-2:]).T)
        return self.rotate(self.solve(shift.ravel(), vectors), back=True).T


def wide(system: System, shifts: Float[Array, " lam"], refine: bool = True) -> Errors:
    """Reduce the k × k kernel matrix."""
    reduction, shift = Reduction(system.kernel()), shifts[:, None, None]
    return system.dual_errors(partial(reduction.solve_shifted, shift), shift, refine)


def tall(system: System, shifts: Float[Array, " lam"]) -> Errors:
    """For T ≥ d, reduce Xᵀ X: (Xᵀ X + λ T)(w - w0) = Xᵀ r - λ T w0 cancels nothing."""
    root = jnp.sqrt(system.spectrum)
    reduction = Reduction(upper_gram(system.R * root).T)
    moments = matmul(system.residuals, system.R) * root
    rotated = reduction.rotate(jnp.concatenate([moments, system.signals / root]).T)
    moments, w0 = jnp.split(rotated[:, :, None], [len(moments)], axis=1)
    return root * reduction.rotate(reduction.solve(shifts, moments - shifts * w0), back=True).T
