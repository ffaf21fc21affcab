"""One triangular factor per λ. These routes are differentiable in everything.

R is triangular and the spectrum falls, so row i of R Σ^½ has the size of mode i. Both factors are
indifferent to such a scaling of the rows, and so to the range of the spectrum.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.numerics import matmul
from . import lapack
from .system import Errors, System

AT_ONCE = 2**24  # on an accelerator, the entries of R times the values of λ factored together


def cholesky(system: System, shifts: Float[Array, " lam"], refine: bool = True) -> Errors:
    """Factor the kernel matrix. Fast, but it squares the condition number of the white design."""
    kernel = system.kernel()
    identity = jnp.eye(len(kernel), dtype=kernel.dtype)
    return _for_each(
        system, shifts, lambda shift: lapack.cholesky(kernel + shift * identity), refine
    )


def qr(system: System, shifts: Float[Array, " lam"]) -> Errors:
    """Get the same factor from [Σ^½ Rᵀ; √(λ T) I], without squaring. Right for any design."""
    fixed = jax.lax.stop_gradient(system)
    columns = (fixed.R * jnp.sqrt(fixed.spectrum)).T
    if len(shifts) > 1 and len(columns) > columns.shape[1]:  # the long side is reduced only once
        columns = lapack.r_factor(columns)

    def factor(shift: Array) -> Array:
        penalty = jnp.diag(jnp.sqrt(jnp.where(system.live, shift, 1)))
        return lapack.r_factor(jnp.concatenate([columns, penalty])).T

    return _for_each(system, shifts, factor, True)


def _for_each(
    system: System, shifts: Array, factor: Callable[[Array], Array], refine: bool
) -> Errors:
    def errors(shift: Array) -> Array:
        L = factor(jax.lax.stop_gradient(shift))

        def apply(alpha: Array) -> Array:
            diagonal = jnp.where(system.live, shift, 1)
            return matmul(matmul(alpha, system.R) * system.spectrum, system.R.T) + diagonal * alpha

        def solve(rows: Array) -> Array:  # differentiated implicitly, so λ = 0 is no exception
            return jax.lax.custom_linear_solve(
                apply, rows, lambda _, b: lapack.cholesky_solve(L, b), symmetric=True
            )

        return system.dual_errors(solve, shift, refine)

    if len(shifts) == 1:
        return errors(shifts[0])[None]

    def in_turn(shifts: Array) -> Array:
        return jax.lax.map(errors, shifts)

    def in_groups(shifts: Array) -> Array:
        """Equal groups, so that one body is compiled."""
        groups = math.ceil(len(shifts) / max(AT_ONCE // max(system.R.size, 1), 1))
        if groups == 1:
            return jax.vmap(errors)(shifts)
        padded = jnp.pad(shifts, (0, -len(shifts) % groups), "edge")
        found = jax.lax.map(jax.vmap(errors), padded.reshape(groups, -1))
        return found.reshape(-1, *found.shape[2:])[: len(shifts)]

    return jax.lax.platform_dependent(shifts, cpu=in_turn, default=in_groups)
