"""The one entry to the dense routes."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jaxtyping import Array, Float

from . import direct, iterative, substitution, tridiagonal
from .system import Errors, System

DENSE_ROUTES: dict[str, Callable[[System, Array], Errors]] = {
    "qr": direct.qr,
    "substitution": substitution.least_squares,
    "cholesky": direct.cholesky,
    "tridiagonal": tridiagonal.tall,
    "dual-tridiagonal": tridiagonal.wide,
    "iterative": iterative.conjugate_gradients,
    # For T ≪ d on a mild spectrum, where little cancels and refinement would treble the work.
    "unrefined-cholesky": partial(direct.cholesky, refine=False),
    "unrefined-tridiagonal": partial(tridiagonal.wide, refine=False),
}


def capped(lams: Array) -> Array:
    """λ, held where its square is finite. The fit is null to rounding long before that."""
    cap = float(jnp.finfo(lams.dtype).max) ** 0.5 / 100
    return jnp.where(lams > cap, cap, lams)


def errors(route: str, system: System, lams: Float[Array, " lam"]) -> Errors:
    """The whitened error of the fit for each λ, from 0 to inf, and each right-hand side."""
    found = DENSE_ROUTES[route](system, capped(lams) * system.T)
    return jnp.where((lams == jnp.inf)[:, None, None], -system.signals, found)
