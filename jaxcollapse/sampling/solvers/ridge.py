"""The one entry to the dense routes."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from . import direct, iterative, tridiagonal
from .system import Errors, System

DENSE_ROUTES = {
    "qr": direct.qr,
    "cholesky": direct.cholesky,
    "tridiagonal": tridiagonal.tall,
    "dual-tridiagonal": tridiagonal.wide,
    "iterative": iterative.conjugate_gradients,
}


def capped(lams: Array) -> Array:
    """λ, held where its square is finite. The fit is null to rounding long before that."""
    cap = float(jnp.finfo(lams.dtype).max) ** 0.5 / 100
    return jnp.where(lams > cap, cap, lams)


def errors(route: str, system: System, lams: Float[Array, " lam"]) -> Errors:
    """The whitened error of the fit for each λ, from 0 to inf, and each right-hand side."""
    found = DENSE_ROUTES[route](system, capped(lams))
    return jnp.where((lams == jnp.inf)[:, None, None], -system.signals, found)
