"""The true distribution: equation (2)."""

from contextlib import suppress
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np

from ..core import checks
from ..core.numerics import Values, is_traced
from .covariance import eigenbasis

LARGEST_D = 10**8


class Family(NamedTuple):
    """A named constructor of ``Problem``, and its arguments other than σ."""

    name: str
    settings: dict[str, float]

    def problem(self, sigma: Any, **changes: float) -> "Problem":
        """The member with these settings."""
        make: Any = {"isotropic": Problem.isotropic, "power_law": Problem.power_law}[self.name]
        settings = self.settings | changes
        if np.isnan(settings.get("r", 0)):
            if settings["beta"]:
                raise ValueError("problem has beta = 0, which hides its r: give it another beta")
            settings["r"] = 0
        return make(sigma=sigma, **settings)


class Problem(eqx.Module):
    """Inputs x ~ N(0, Σ) and labels y = x·w0 + σ ε, written in the eigenbasis of Σ.

    Args:
        spectrum: the eigenvalues of Σ, in any order. Zeros are allowed.
        w0: the true weights in that basis.
        sigma: the standard deviation of the label noise.
    """

    spectrum: Values
    w0: Values
    sigma: Values

    def __init__(self, spectrum: Any, w0: Any, sigma: Any) -> None:
        self.spectrum = checks.non_negative("spectrum", spectrum, (1,))
        self.w0 = checks.finite("w0", w0, (1,))
        self.sigma = checks.non_negative("sigma", sigma, (0,))
        if self.w0.shape != self.spectrum.shape:
            raise ValueError(f"w0 has {len(self.w0)} entries, but spectrum has {self.d}")
        if not is_traced(self.spectrum) and not self.spectrum.any():
            raise ValueError("spectrum must have a positive eigenvalue")

    @classmethod
    def isotropic(cls, d: int, sigma: Any) -> "Problem":
        """Σ = I and ‖w0‖ = 1."""
        d = _dimension(d)
        return cls(np.ones(d), np.full(d, d**-0.5), sigma)

    @classmethod
    def power_law(cls, d: int, beta: Any, r: Any, sigma: Any) -> "Problem":
        """Equations (23) and (24): s_j = j^-β and w0_j = j^(-δ/2), with δ = 1 + β (2r - 1)."""
        beta, r = checks.non_negative("beta", beta, (0,)), checks.non_negative("r", r, (0,))
        j = np.arange(1.0, _dimension(d) + 1)
        return cls(j**-beta, j ** (-(1 + beta * (2 * r - 1)) / 2), sigma)

    @classmethod
    def from_covariance(cls, covariance: Any, w0: Any, sigma: Any) -> "Problem":
        """Rotate a full covariance, singular or not, and ``w0`` with it, into the eigenbasis."""
        covariance = checks.finite("covariance", covariance, (2,))
        w0 = checks.finite("w0", w0, (1,))
        if covariance.shape[0] != covariance.shape[1]:
            raise ValueError(f"covariance must be square, but has shape {covariance.shape}")
        if len(w0) != len(covariance):
            raise ValueError(f"w0 has {len(w0)} entries, but covariance has {len(covariance)} rows")
        return cls(*eigenbasis(covariance, w0), sigma)

    @property
    def d(self) -> int:
        """The number of features."""
        return self.spectrum.shape[-1]

    @property
    def family(self) -> Family | None:
        """The named problem that this is, if any. One feature is too few to tell.

        It is read off the second mode, so a problem that was loaded or edited is judged rightly.
        At β = 0 it shows nothing of r, which is then NaN.
        """
        if self.d < 2 or is_traced(self) or not (0 < self.spectrum[1] <= 1 and self.w0[1] > 0):
            return None
        beta, delta = -float(np.log2(self.spectrum[1])), -2 * float(np.log2(self.w0[1]))
        r = ((delta - 1) / beta + 1) / 2 if beta else np.nan
        exponents = {"beta": abs(round(beta, 13)), "r": abs(round(r, 13))}
        for family in (
            Family("isotropic", {"d": self.d}),
            Family("power_law", {"d": self.d} | exponents),
        ):
            with np.errstate(over="ignore"), suppress(ValueError):  # its weights may overflow
                member = family.problem(self.sigma)
                pairs = (member.spectrum, self.spectrum), (member.w0, self.w0)
                if all(np.allclose(*pair, rtol=1e-10, atol=0) for pair in pairs):
                    return family
        return None

    @property
    def rank(self) -> Values:
        """The number of positive eigenvalues, which takes the place of d in every formula."""
        return (self.spectrum > 0).sum()

    @property
    def null_risk(self) -> Values:
        """‖w0‖²_Σ, the risk of predicting zero."""
        return (self.spectrum * self.w0**2).sum()

    def valid(self) -> Values:
        """Whether every value is allowed; for traced values, which could not be refused."""
        return (
            checks.non_negative.holds(self.spectrum).all()
            & checks.finite.holds(self.w0).all()
            & checks.non_negative.holds(self.sigma)
            & (self.rank > 0)
        )


def _dimension(d: Any) -> int:
    d = checks.integer("d", d)
    if d > LARGEST_D:
        need = f"its spectrum and w0 alone would need {16 * d / 1e9:,.1f} GB of memory"
        raise ValueError(f"d must be at most {LARGEST_D:,}, but got {d:,}: {need}")
    return d
