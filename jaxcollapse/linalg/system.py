"""The ridge problem that every dense route solves."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..core.numerics import matmul

Errors = Float[Array, "lam m d"]


class System(eqx.Module):
    """Minimise ‖R u - r‖² + λ T ‖Σ^-½ (u + θ)‖² over the whitened error u, for m pairs (r, θ).

    The routes are given the product λ T, and call it the shift.

    Attributes:
        R: the white design's triangular factor. Rows that are not ``live`` affect nothing.
        residuals: r, the labels less their true values, rotated as R is.
        signals: θ. The answer is linear in (r, θ), so a part of the labels can go with θ = 0.
    """

    spectrum: Float[Array, " d"]
    R: Float[Array, "k d"]
    live: Bool[Array, " k"]
    T: Float[Array, ""]
    residuals: Float[Array, "m k"]
    signals: Float[Array, "#m d"]

    @classmethod
    def of(
        cls, spectrum: Array, R: Array, live: Array, T: Array, residuals: Array, signals: Array
    ) -> "System":
        live = live & (spectrum[: len(live)] > 0)  # row i of R starts at mode i
        return cls(spectrum, R, live, jnp.maximum(T, 1), jnp.where(live, residuals, 0), signals)

    def kernel(self) -> Float[Array, "k k"]:
        """R Σ Rᵀ, with T on the diagonal for the rows that pad."""
        return matmul(self.R * self.spectrum, self.R.T) + jnp.diag(jnp.where(self.live, 0, self.T))

    def dual_errors(self, solve: Callable[[Array], Array], shift: Array, refine: bool) -> Array:
        """u = Σ Rᵀ α - θ, given ``solve``, which applies (``kernel`` + shift)⁻¹ to rows.

        That difference cancels when the fit is good. One step of refinement on R u + λ T α = r,
        whose terms are all small then, restores the digits.
        """
        alpha = solve(matmul(self.R, self.signals.T).T + self.residuals)
        u = self.spectrum * matmul(alpha, self.R) - self.signals
        if not refine:
            return u
        correction = solve(self.residuals - matmul(u, self.R.T) - shift * alpha)
        return u + self.spectrum * matmul(correction, self.R)
