"""(G + shift · I)⁻¹ Y for a Gram matrix G: right to rounding, or NaN."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.numerics import matmul, poison, unbatched_on_cpu
from .fallback import unless
from .tridiagonal import Reduction

# Rounding moves an eigenvalue by about eps times the largest. One that the solve divides by must
# be this many times greater, which bounds the relative error of its direction by the inverse.
MARGIN = 100.0

Columns = Float[Array, "rows shifts targets"]


class Shifted(NamedTuple):
    """A Gram matrix, a bound on its rank, and the shifts of its diagonal."""

    gram: Float[Array, "rows rows"]
    rank: Float[Array, ""]
    shifts: Float[Array, " shifts"]

    def times(self, c: Columns) -> Columns:
        return times(self.gram, c) + self.shifts[:, None] * c


def solve(system: Shifted, b: Columns) -> Columns:
    """The solution for every finite shift and target, of least norm where a shift is 0.

    Derivatives come from the equation, not from the decomposition, whose own derivatives are NaN
    at repeated eigenvalues.
    """
    fixed, route = jax.lax.stop_gradient(system), unbatched_on_cpu(by_best_route)
    return jax.lax.custom_linear_solve(
        system.times, b, lambda _, right: route(fixed, right, MARGIN), symmetric=True
    )


@jax.jit
def by_best_route(system: Shifted, b: Columns, margin: float) -> Columns:
    """A quick route, or eigenvalues where a shift is too small for it."""
    careful = partial(by_eigenvalues, margin=margin)

    def checked(quick: Callable, system: Shifted, b: Columns) -> Columns:
        c = quick(system, b)
        least = jnp.finfo(b.dtype).eps ** 0.5 * jnp.abs(system.gram).trace()
        safe = (system.shifts >= least).all() & jnp.isfinite(c).all()
        return unless(safe, c, lambda gram: careful(system._replace(gram=gram), b), system.gram)

    if len(system.shifts) == 1:
        return checked(by_cholesky, system, b)
    # Tridiagonalisation is not batched on a GPU, and a TPU has none.
    on_cpu = partial(checked, by_tridiagonal)
    return jax.lax.platform_dependent(system, b, cpu=on_cpu, default=careful)


def by_cholesky(system: Shifted, b: Columns) -> Columns:
    """For a single shift."""
    factor = jnp.linalg.cholesky(system.gram + system.shifts[0] * jnp.eye(len(b), dtype=b.dtype))
    return jax.scipy.linalg.cho_solve((factor, True), b[:, 0])[:, None]


def by_tridiagonal(system: Shifted, b: Columns) -> Columns:
    """G = Q A Qᵀ with A tridiagonal, after which each shift takes time linear in the rows."""
    rows = Reduction(system.gram).solve_shifted(system.shifts[:, None, None], b.transpose(1, 2, 0))
    return rows.transpose(2, 0, 1)


@jax.jit
def by_eigenvalues(system: Shifted, b: Columns, margin: float = MARGIN) -> Columns:
    """For any shifts: the one route that allows a null space, and knows when it cannot solve."""
    vectors, gains, _ = eigen_gains(system, margin)
    return times(vectors, gains[:, :, None] * times(vectors.T, b))


def eigen_gains(system: Shifted, margin: float = MARGIN) -> tuple[Array, Array, Array]:
    """The eigenvectors, 1 / (eigenvalue + shift), and the angle by which the null space is off."""
    values, vectors = jnp.linalg.eigh(system.gram)
    eps, largest = float(jnp.finfo(values.dtype).eps), jnp.abs(values).max()
    rounding = eps * largest

    # The null space does not affect predictions. Only the bound on the rank can vouch for it: an
    # eigenvalue that is lost in rounding is as likely to belong to a feature in small units.
    null = jnp.arange(len(values))[::-1] >= system.rank
    least = jnp.where(null, jnp.inf, values).min()
    separate = (least > margin * rounding) & (values[0] >= -4 * len(values) ** 0.5 * rounding)

    shifted = values[:, None] + system.shifts
    dropped = null[:, None] & separate & (system.shifts <= eps**0.5 * largest)
    resolved = (dropped | (jnp.abs(shifted) > margin * rounding)).all(0)
    gains = poison(jnp.where(dropped, 0, 1 / shifted), resolved)
    return vectors, gains, rounding / jnp.abs(least)


def times(matrix: Array, c: Columns) -> Columns:
    """A matrix times each column."""
    return matmul(matrix, c.reshape(len(c), -1)).reshape(len(matrix), *c.shape[1:])
