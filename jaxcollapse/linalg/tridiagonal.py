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
    """A symmetric matrix, given by its lower triangle, as Q J Qᵀ, with J tridiagonal."""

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

    def solve(self, shift: Float[Array, "lam 1 1"], rows: Array) -> Float[Array, "lam m k"]:
        """(J + shift)⁻¹ on each row. All λ are laid end to end, for one LAPACK call."""
        count, (m, k) = len(shift), rows.shape[-2:]
        below, above = (jnp.tile(jnp.pad(self.beside, ends), count) for ends in ((1, 0), (0, 1)))
        right = jnp.broadcast_to(rows, (count, m, k)).swapaxes(0, 1).reshape(m, -1)
        solve = unbatched_on_cpu(jax.lax.linalg.tridiagonal_solve)
        solution = solve(below, (self.diagonal + shift).ravel(), above, right.T)
        return solution.T.reshape(m, count, k).swapaxes(0, 1)

    def solve_shifted(self, shift: Float[Array, "lam 1 1"], rows: Array) -> Float[Array, "lam m k"]:
        """(matrix + shift)⁻¹ on each row."""
        return self.rotate(self.solve(shift, self.rotate(rows)), back=True)


def wide(system: System, shifts: Float[Array, " lam"], refine: bool = True) -> Errors:
    """Reduce the k × k kernel matrix."""
    reduction, shift = Reduction(system.kernel()), shifts[:, None, None]
    return system.dual_errors(partial(reduction.solve_shifted, shift), shift, refine)


def tall(system: System, shifts: Float[Array, " lam"]) -> Errors:
    """For T ≥ d, reduce Xᵀ X: (Xᵀ X + λ T)(w - w0) = Xᵀ r - λ T w0 cancels nothing."""
    root = jnp.sqrt(system.spectrum)
    reduction, shift = Reduction(upper_gram(system.R * root).T), shifts[:, None, None]
    moments = matmul(system.residuals, system.R) * root
    rotated = reduction.rotate(jnp.concatenate([moments, system.signals / root]))
    moments, w0 = jnp.split(rotated, [len(moments)])
    return root * reduction.rotate(reduction.solve(shift, moments - shift * w0), back=True)
