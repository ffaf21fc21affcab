"""Conjugate gradients for T well above d: nothing but matrix products, which suits accelerators.

With Rᵀ R / T = I + E and g = s / (s + λ), the error is u0 + √g x, where u0 is the answer for E = 0
and (I + √g E √g) x = -√g E u0. That matrix is no worse conditioned than Rᵀ R, whatever Σ and λ,
so each step gains a factor of about √(T / d).
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.numerics import matmul
from .products import gram
from .system import Errors, System


def conjugate_gradients(system: System, shifts: Float[Array, " lam"]) -> Errors:
    """Iterate until every λ has converged to rounding. One that does not ends as NaN."""
    s, lam, d = system.spectrum, shifts[:, None, None] / system.T, len(system.spectrum)
    E = gram(system.R) / system.T - jnp.eye(d, dtype=s.dtype)
    root = jnp.sqrt(s / (s + lam))
    u0 = root**2 * matmul(system.residuals / system.T, system.R) - lam / (s + lam) * system.signals
    size = abs(u0).max(axis=-1, keepdims=True)
    unit = u0 / jnp.where(size > 0, size, 1)

    def dot(a: Array, b: Array) -> Array:
        return (a * b).sum(axis=-1, keepdims=True)

    tolerance = d * float(jnp.finfo(s.dtype).eps) ** 2 * dot(unit, unit)  # a product's rounding

    def step(state: tuple) -> tuple:
        x, residual, direction, norm, count = state
        active = norm > tolerance
        image = direction + root * matmul(root * direction, E)
        length = jnp.where(active, norm / dot(direction, image), 0)
        residual -= length * image
        new_norm = dot(residual, residual)
        turned = residual + jnp.where(active, new_norm / norm, 0) * direction
        return x + length * direction, residual, turned, new_norm, count + 1

    right = -root * matmul(unit, E)
    x, _, _, norm, _ = jax.lax.while_loop(
        lambda state: (state[3] > tolerance).any() & (state[4] < 10 * d + 100),
        step,
        (jnp.zeros_like(right), right, right, dot(right, right), jnp.int32(0)),
    )
    return jnp.where(norm <= tolerance, u0 + size * root * x, jnp.nan)
