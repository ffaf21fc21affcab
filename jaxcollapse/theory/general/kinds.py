"""A stage's real and synthetic rows, with the limits at λ = 0 that need a stand-in."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...core import Stage
from ...core.numerics import poison
from ..modal import ModalProblem
from ..modes import no_derivative


class Kinds(NamedTuple):
    """Arrays hold the real rows first.

    Attributes:
        rows, loss: each kind's share of the rows, and of the loss.
        weights: their ratio, which is how much one row counts.
    """

    T: Array
    lam: Array
    spectra: Float[Array, "2 d"]
    rows: Float[Array, " 2"]
    loss: Float[Array, " 2"]
    weights: Float[Array, " 2"]

    @classmethod
    def of(cls, problem: ModalProblem, stage: Stage) -> "Kinds | None":
        """None if the rows differ in nothing but their labels."""
        own = None if stage.synthetic is None else stage.synthetic.spectrum
        if own is None and stage.real_weight is None:
            return None
        real = problem.modes.spectrum
        spectra = jnp.stack([real, real if own is None else own])
        rows = loss = jnp.stack([stage.real_fraction, 1 - stage.real_fraction])
        T, weights = stage.T, jnp.ones_like(rows)
        if stage.real_weight is not None:
            loss = jnp.stack([stage.real_weight, 1 - stage.real_weight])
            T, weights = (
                poison(T, ((rows > 0) | (loss == 0)).all()),
                loss / jnp.where(rows > 0, rows, 1),
            )
        kinds = cls(T, stage.lam, spectra, rows, loss, weights)
        kinds = kinds._without_idle_rows(stage.real_weight is not None)
        return kinds if own is None else kinds._with_least_ridge(stage.estimator.projection_width)

    def _without_idle_rows(self, weighted: bool) -> "Kinds":
        """A ridgeless fit ignores rows of weight 0, and jumps as soon as they have any."""
        unlike = ((self.spectra[0] > 0) != (self.spectra[1] > 0)).any()
        idle = (self.lam == 0) & (self.loss == 0) & (weighted | unlike)
        T = (
            self.T * jnp.where(idle, self.rows[::-1], 1).prod()
            + no_derivative(self.loss, idle).sum()
        )
        return self._replace(
            T=T,
            spectra=jnp.where(idle[:, None], self.spectra[::-1], self.spectra),
            rows=jnp.where(idle.any(), self.loss, self.rows),
            weights=jnp.where(idle.any(), 1, self.weights),
        )

    def _with_least_ridge(self, width: Array | None) -> "Kinds":
        """If one kind sees few modes, a ridgeless fit can interpolate the other kind alone.

        That kind's influence then vanishes with λ, so a ridge below rounding stands for 0. On the
        very threshold of this regime the result is NaN.
        """
        seen = self.spectra > 0
        ranks, rank = seen.sum(1, dtype=self.T.dtype), seen.any(0).sum(dtype=self.T.dtype)
        most = jnp.minimum(self.T, rank if width is None else jnp.minimum(rank, width))
        reach = jnp.where(ranks < rank, ranks + self.T * self.rows[::-1], jnp.inf).min()
        lopsided, eps = (self.lam == 0) & (reach <= most), jnp.finfo(most.dtype).eps
        least = jnp.where(seen, self.weights[:, None] * self.spectra, jnp.inf).min() * eps / rank**2
        least = poison(jax.lax.stop_gradient(least), reach < most * (1 - 4 * eps))
        lam = jnp.where(lopsided, least, self.lam) + no_derivative(self.lam, lopsided)
        return self._replace(lam=lam)
