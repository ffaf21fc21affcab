"""(G + shift · I)⁻¹ Y for a Gram matrix G: right to rounding, or NaN."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.numerics import matmul, poison, unbatched_on_cpu

# Rounding moves an eigenvalue by about eps times the largest. One that the solve divides by must
# be this many times greater, which bounds the relative error of its direction by the inverse.
MARGIN = 100.0
# In float64, a spectrum that falls by this factor straight into rounding has reached its rank.
CLIFF = 1e3

Columns = Float[Array, "rows shifts targets"]


class Shifted(NamedTuple):
    """A Gram matrix, a bound on its rank, and the shifts of its diagonal."""

    gram: Float[Array, "rows rows"]
    rank: Float[Array, ""]
    shifts: Float[Array, " shifts"]

    def times(self, c: Columns) -> Columns:
        return _apply(self.gram, c) + self.shifts[:, None] * c


def solve(system: Shifted, Y: Float[Array, "rows targets"]) -> Columns:
    """The solution for every shift and target, of least norm where a shift is 0.

    Derivatives come from the equation, not from the decomposition, whose own derivatives are NaN
    at repeated eigenvalues.
    """
    infinite = jnp.isposinf(system.shifts)
    usual = jax.lax.stop_gradient(jnp.abs(system.gram).trace()) + 1
    system = system._replace(shifts=jnp.where(infinite, usual, system.shifts))
    fixed = jax.lax.stop_gradient(system)
    right = jnp.broadcast_to(Y[:, None], (len(Y), len(infinite), Y.shape[1]))
    route = unbatched_on_cpu(_by_best_route)
    c = jax.lax.custom_linear_solve(
        system.times, right, lambda _, b: route(fixed, b), symmetric=True
    )
    return jnp.where(infinite[:, None], 0, c)


@jax.jit
def _by_best_route(system: Shifted, b: Columns) -> Columns:
    if len(system.shifts) == 1:
        return _checked(by_cholesky, system, b)
    # Tridiagonalisation is not batched on a GPU, and a TPU has none.
    on_cpu = partial(_checked, by_tridiagonal)
    return jax.lax.platform_dependent(system, b, cpu=on_cpu, default=by_eigenvalues)


def _checked(route: Callable, system: Shifted, b: Columns) -> Columns:
    """A route several times faster than eigenvalues, which take over where a shift is small."""
    c = route(system, b)
    least = jnp.finfo(b.dtype).eps ** 0.5 * jnp.abs(system.gram).trace()
    safe = (system.shifts >= least).all() & jnp.isfinite(c).all()

    def retry(state: tuple[Array, Array]) -> tuple[Array, Array]:
        gram = jnp.where(state[0], 0, system.gram)  # tied to the state, so it stays in the loop
        return jnp.array(True), by_eigenvalues(system._replace(gram=gram), b)

    # Under vmap a cond would run both branches; this loop runs only if some member needs it.
    return jax.lax.while_loop(lambda state: ~state[0], retry, (safe, c))[1]


def by_cholesky(system: Shifted, b: Columns) -> Columns:
    """For a single shift."""
    factor = jnp.linalg.cholesky(system.gram + system.shifts[0] * jnp.eye(len(b), dtype=b.dtype))
    return jax.scipy.linalg.cho_solve((factor, True), b[:, 0])[:, None]


def by_tridiagonal(system: Shifted, b: Columns) -> Columns:
    """G = Q A Qᵀ with A tridiagonal, after which each shift takes time linear in the rows."""
    if len(b) == 1:
        return b / (system.gram + system.shifts)[:, :, None]
    reflectors, diagonal, beside, scales = jax.lax.linalg.tridiagonal(system.gram)

    def rotate(c: Columns, transpose: bool) -> Columns:
        flat = c[1:].reshape(len(c) - 1, -1)
        turned = jax.lax.linalg.ormqr(reflectors[1:, :-1], scales, flat, transpose=transpose)
        return c.at[1:].set(turned.reshape(c[1:].shape))

    def one(pair: tuple[Array, Array]) -> Array:
        shift, right = pair
        below, above = jnp.pad(beside, (1, 0)), jnp.pad(beside, (0, 1))
        return jax.lax.linalg.tridiagonal_solve(below, diagonal + shift, above, right)

    solutions = jax.lax.map(one, (system.shifts, rotate(b, True).swapaxes(0, 1)))
    return rotate(solutions.swapaxes(0, 1), False)


@jax.jit
def by_eigenvalues(system: Shifted, b: Columns) -> Columns:
    """For any shifts: the one route that finds a null space, and knows when it cannot."""
    vectors, gains = _spectral(system)
    return _apply(vectors, gains[:, :, None] * _apply(vectors.T, b))


def _apply(matrix: Array, c: Columns) -> Columns:
    return matmul(matrix, c.reshape(len(c), -1)).reshape(c.shape)


def _spectral(system: Shifted) -> tuple[Array, Float[Array, "rows shifts"]]:
    """Eigenvectors, and the factor that each takes for each shift."""
    values, vectors = jnp.linalg.eigh(system.gram)
    eps = float(jnp.finfo(values.dtype).eps)
    largest = jnp.abs(values).max()
    rounding = eps * largest
    lost = 4 * len(values) ** 0.5 * rounding

    # The null space does not affect predictions. It is known from the bound on the rank or, in
    # float64 alone, from a cliff: a float32 cliff is as likely to be a feature in small units.
    null = jnp.arange(len(values))[::-1] >= system.rank
    if values.dtype == jnp.float64:
        cliff = ((values <= lost) | (values > CLIFF * lost)).all()
        null |= cliff & (values <= lost)
    least = jnp.where(null, jnp.inf, values).min()
    separate = (least > MARGIN * rounding) & (values[0] >= -lost)

    shifted = values[:, None] + system.shifts
    dropped = null[:, None] & separate & (system.shifts <= eps**0.5 * largest)
    resolved = (dropped | (jnp.abs(shifted) > MARGIN * rounding)).all(0)
    return vectors, poison(jnp.where(dropped, 0, 1 / shifted), resolved)
