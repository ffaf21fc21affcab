"""One stage's ridge problem, in the coordinates of ``whitened.py``."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from ....core.numerics import Values


class Rows(eqx.Module):
    """Gaussian rows that share a spectrum, a teacher and a noise level.

    Attributes:
        count: a whole number as a float. It may be 0.
        share: their share of the loss, which is ``count / T`` if all rows count alike.
        noise: the standard deviation of their labels' noise.
        teachers: the whitened errors of m teachers, each fitted apart; ``None`` for w0.
        ratio: their spectrum over Σ; ``None`` for Σ itself.
    """

    count: Values
    share: Values
    noise: Values
    teachers: Float[Array, "m d"] | None = None
    ratio: Values | None = None

    def errors(self, d: int) -> Float[Array, "#m d"]:
        """``teachers``, with w0 written out."""
        return jnp.zeros((1, d), self.noise.dtype) if self.teachers is None else self.teachers


class Regression(eqx.Module):
    """For each λ and teacher t, the error u that minimises

        Σ_groups (share / count) ‖Z √ratio (u - t) - noise ε‖² + λ ‖Σ^-½ (u + signal)‖²,

    where each group has one white design Z and one standard normal ε for them all.

    Attributes:
        lams: from 0 to inf, in the units of ``spectrum``.
    """

    spectrum: Values
    signal: Values
    groups: tuple[Rows, ...]
    lams: Values

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of the errors: (λ, teacher, mode)."""
        teachers = max(1 if rows.teachers is None else len(rows.teachers) for rows in self.groups)
        return len(self.lams), teachers, len(self.spectrum)
