"""A ridge that shrinks with the sample size: equation (25)."""

from typing import Any

import equinox as eqx

from . import checks
from .numerics import Values


class Schedule(eqx.Module):
    """λ = scale · T^-ℓ. It goes wherever ``lam`` does.

    Args:
        ell: one exponent, or several. ``simulate`` gives each a place on the ``lam`` axis.
        scale: the value at T = 1.
    """

    ell: Values
    scale: Values

    def __init__(self, ell: Any, scale: Any = 1.0) -> None:
        self.ell = checks.non_negative("ell", ell)
        self.scale = checks.positive("scale", scale, (0,))

    def __call__(self, T: Any) -> Values:
        """λ at these sample sizes; ``T`` and ``ell`` broadcast as in NumPy."""
        return self.scale * checks.size("T", T) ** -self.ell

    def valid(self) -> Values:
        """Whether each exponent is allowed; for traced values, which could not be refused."""
        return checks.non_negative.holds(self.ell) & checks.positive.holds(self.scale)
