"""The ridge problem that every dense route solves."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ...model.numerics import matmul

Errors = Float[Array, "lam m d"]


class System(eqx.Module):
    """Minimise ‖R u - r‖² + λ ‖Σ^-½ (u + θ)‖² over the whitened error u, for m pairs (r, θ).

    Attributes:
        R: the white design's triangular factor, over √T. Rows that are not ``live`` are zero.
        residuals: r, the labels less their true values, rotated and scaled as R is.
        signals: θ. The answer is linear in (r, θ), so a part of the labels can go with θ = 0.
    """

    spectrum: Float[Array, " d"]
    R: Float[Array, "k d"]
    live: Bool[Array, " k"]
    residuals: Float[Array, "m k"]
    signals: Float[Array, "m d"]

    @classmethod
    def of(
        cls, spectrum: Array, R: Array, live: Array, T: Array, residuals: Array, signal: Array
    ) -> "System":
        """Scale by √T, and pair the signal with the first row of ``residuals``."""
        live = live & (spectrum[: len(live)] > 0)  # row i of R starts at mode i
        weight = jnp.where(live, jnp.maximum(T, 1) ** -0.5, 0)
        signals = jnp.where(jnp.arange(len(residuals))[:, None] == 0, signal, 0)
        return cls(spectrum, weight[:, None] * R, live, weight * residuals, signals)

    def kernel(self) -> Float[Array, "k k"]:
        """R Σ Rᵀ, with ones on the diagonal for the rows that pad."""
        return matmul(self.R * self.spectrum, self.R.T) + jnp.diag(~self.live).astype(self.R.dtype)

    def dual_errors(self, solve: Callable[[Array], Array], lam: Array) -> Array:
        """u = Σ Rᵀ α - θ, given ``solve``, which applies (``kernel`` + λ)⁻¹ to rows.

        That difference cancels when the fit is good. One step of refinement on R u + λ α = r,
        whose terms are all small then, restores the digits.
        """
        alpha = solve(matmul(self.signals, self.R.T) + self.residuals)
        u = self.spectrum * matmul(alpha, self.R) - self.signals
        correction = solve(self.residuals - matmul(u, self.R.T) - lam * alpha)
        return u + self.spectrum * matmul(correction, self.R)
