"""Least squares on T ≥ d rows: the design is triangular already, so the error is R⁻¹ r."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from . import lapack
from .system import Errors, System


def least_squares(system: System, shifts: Float[Array, " lam"]) -> Errors:
    """Every shift must be 0, and known to be: this route has no derivative in it."""
    errors = lapack.back_substitute(system.R, system.residuals.T).T
    return jnp.broadcast_to(errors, (len(shifts), *errors.shape))
