"""The capacity and source exponents of equation (23), fitted to a problem's modes."""

from typing import Any, NamedTuple

import numpy as np

from ...core import checks
from ...sources import Problem


class Exponents(NamedTuple):
    """s_j ≈ j^-β, and the target's power from mode j on ≈ j^(-2βr).

    Attributes:
        spectrum, remaining: those two curves, for j from 1 to the last fitted rank.
        ranks: the first and last rank of the fit.
        lines: each curve's fitted value at those two ranks.
    """

    beta: float
    r: float
    spectrum: np.ndarray
    remaining: np.ndarray
    ranks: tuple[int, int]
    lines: np.ndarray

    def __repr__(self) -> str:
        return f"Exponents(beta={self.beta:.3g}, r={self.r:.3g}, ranks={self.ranks})"


def fit_exponents(problem: Problem, ranks: Any) -> Exponents:
    """Straight lines on log-log axes between two ranks, with every decade weighted alike.

    Real spectra are power laws only roughly, so the exponents depend on the ranks.
    """
    checks.instance("problem", problem, Problem)
    ranks = checks.count("ranks", ranks, (1,)).astype(int)
    if len(ranks) != 2 or not ranks[0] < ranks[1] <= problem.rank:
        raise ValueError(
            f"ranks must be a first and a larger last, up to {problem.rank}, not {ranks.tolist()}"
        )
    first, last = ranks.tolist()
    order = np.argsort(-problem.spectrum, kind="stable")
    spectrum = problem.spectrum[order]
    remaining = np.cumsum((spectrum * problem.w0[order] ** 2)[::-1])[::-1]
    if not remaining[last - 1] > 0:
        raise ValueError(f"ranks reach {last}, but the target has no power that far out")
    j = np.arange(first, last + 1)
    logs = np.log([spectrum[j - 1], remaining[j - 1]])
    slopes, intercepts = np.polyfit(np.log(j), logs.T, 1, w=j**-0.5)
    lines = np.exp(intercepts[:, None] + slopes[:, None] * np.log(ranks))
    beta = float(-slopes[0])
    r = float(-slopes[1] / (2 * beta)) if beta > 1e-9 else np.nan
    return Exponents(beta, r, spectrum[:last], remaining[:last], (first, last), lines)
