"""One triangular factor per λ. These routes are differentiable in everything.

R is triangular and the spectrum falls, so row i of R Σ^½ has the size of mode i. Both factors are
indifferent to such a scaling of the rows, and so to the range of the spectrum.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...model.numerics import matmul
from .. import lapack
from .system import Errors, System


def cholesky(system: System, lams: Float[Array, " lam"]) -> Errors:
    """Factor the kernel matrix. Fast, but it squares the condition number of the white design."""
    kernel = system.kernel()
    identity = jnp.eye(len(kernel), dtype=kernel.dtype)
    return _for_each(system, lams, lambda lam: lapack.cholesky(kernel + lam * identity))


def qr(system: System, lams: Float[Array, " lam"]) -> Errors:
    """Get the same factor from [Σ^½ Rᵀ; √λ I], without squaring. Right for any design."""
    fixed = jax.lax.stop_gradient(system)
    columns = (fixed.R * jnp.sqrt(fixed.spectrum)).T

    def factor(lam: Array) -> Array:
        penalty = jnp.diag(jnp.sqrt(jnp.where(system.live, lam, 1)))
        return lapack.r_factor(jnp.concatenate([columns, penalty])).T

    return _for_each(system, lams, factor)


def _for_each(system: System, lams: Array, factor: Callable[[Array], Array]) -> Errors:
    def errors(lam: Array) -> Array:
        L = factor(jax.lax.stop_gradient(lam))

        def apply(alpha: Array) -> Array:
            shift = jnp.where(system.live, lam, 1)
            return matmul(matmul(alpha, system.R) * system.spectrum, system.R.T) + shift * alpha

        def solve(rows: Array) -> Array:  # differentiated implicitly, so λ = 0 is no exception
            return jax.lax.custom_linear_solve(
                apply, rows, lambda _, b: lapack.cholesky_solve(L, b), symmetric=True
            )

        return system.dual_errors(solve, lam)

    if len(lams) == 1:
        return errors(lams[0])[None]
    in_turn, at_once = lambda lams: jax.lax.map(errors, lams), jax.vmap(errors)
    return jax.lax.platform_dependent(lams, cpu=in_turn, default=at_once)
