"""The Gaussian problem that behaves like a kernel on a data set.

A Gram matrix's own eigenpairs are a poor population where the spectrum falls slowly. The part of
K(x, x) that belongs to countless tiny modes acts as a ridge, but the sample shows it as one
sizeable eigenvalue per row, on which the theory then puts noise; rows of large norm add to that.
So the eigenpairs are only the start: they are rescaled, smoothly in their rank, until the clean
bias (16) and variance (17) match those that the Gram matrix gives on held-out rows.
"""

from typing import Any

import equinox as eqx
import numpy as np
from scipy.optimize import least_squares

from ...sources import Problem
from .held_out import SMALLEST, Curves, Modes, measure, rounding
from .power_law import Exponents, fit_exponents

LEAST_ROWS = 2 * SMALLEST
KNOTS = 12  # of the rescaling, evenly spaced in log rank
STIFFNESS = 0.1  # the cost of a step in it, beside a relative misfit of one point of a curve
BINS = 128  # modes of nearly equal rank are fitted as one
REACH = 8  # a spectrum that does not end is continued to this many times the rows of its block


class EstimatedProblem(Problem):
    """A ``Problem`` whose first ``measured`` modes come from data; the others continue them."""

    measured: int = eqx.field(static=True)

    def __init__(self, spectrum: Any, w0: Any, sigma: Any, measured: int) -> None:
        super().__init__(spectrum, w0, sigma)
        self.measured = measured

    @property
    def exponents(self) -> Exponents:
        """β and r of equation (23), fitted on the measured modes past the first few."""
        return fit_exponents(self, (min(10, max(self.measured // 8, 1)), self.measured))


def problem_from_gram(
    gram: np.ndarray, y: np.ndarray, sigma: Any, rng: np.random.Generator
) -> EstimatedProblem:
    """The estimate from a float64 Gram matrix of pool rows, and their targets."""
    curves, sample = measure(gram, y, rng)
    start, measured = _continued(sample)
    spectrum, power = _calibrated(start, curves, scale=np.mean(y**2) or 1.0)
    order = np.argsort(-spectrum[:-1], kind="stable")
    spectrum, power, residue = spectrum[order], power[order], power[-1] * y.any()

    # The part of the target that the kernel cannot express goes on one mode, too small to learn.
    # A ridgeless fit would learn it once T passed the rank, so a spectrum that ends is first
    # padded with empty modes. They add T / padding to a ridgeless fit's variance, and nothing else.
    padding = 0
    if residue > 1e-12 * np.mean(y**2) and len(spectrum) == measured:
        padding = int(np.clip(20 * len(y) ** 2 // measured, len(y), 2**18))
    empty = np.full(padding, 1e-6 * spectrum[-1] / max(padding, 1))
    spectrum, power = np.r_[spectrum, empty], np.r_[power, 0 * empty]
    if padding or len(spectrum) > measured:
        spectrum, power = np.r_[spectrum, 1e-5 * spectrum[-1]], np.r_[power, residue]
    return EstimatedProblem(spectrum, np.sqrt(power / spectrum), sigma, measured)


def _continued(sample: Modes) -> tuple[Modes, int]:
    """The trusted modes, a power-law tail if the spectrum goes on, and a last mode at 0."""
    spectrum, power = sample
    rows, rank = len(spectrum), int((spectrum > rounding(spectrum)).sum())
    if rank < 0.9 * rows:  # short of that, repeated rows may be all that the rank lacks
        return Modes(np.r_[spectrum[:rank], 0], np.r_[power[:rank], power[rank:].sum()]), rank
    half = rows // 2  # the lower half of a sample spectrum says little about the population
    beyond = np.arange(half + 1, REACH * rows + 1) / half
    rest = power[half:].sum()
    tail = 0.75 * rest * beyond**-1.5 / (beyond**-1.5).sum()
    spectrum = np.r_[spectrum[:half], spectrum[half] * beyond**-1.5, 0]
    return Modes(spectrum, np.r_[power[:half], tail, 0.25 * rest]), half


def _calibrated(start: Modes, curves: Curves, scale: float) -> Modes:
    """``start``, rescaled by least squares on the logarithms of the curves."""
    d = len(start.spectrum) - 1
    edges = np.r_[np.unique(np.geomspace(1, d + 1, BINS).round().astype(int)) - 1, d + 1]
    counts = np.diff(edges)
    binned = np.add.reduceat(np.array(start), edges[:-1], axis=1) / counts
    knots = np.linspace(0, np.log(d + 1), KNOTS)
    # The theory is asymptotic, with an error of order 1 / (T - df2) = (1 + variance) / T.
    trust = 1 / np.hypot(1, 30 * (1 + curves.variance) / curves.T)

    def factors(x: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        logs = np.array([np.interp(np.log(ranks), knots, row) for row in x[1:].reshape(2, -1)])
        logs[1, -1] = x[0]  # the mode at 0 has a factor of its own
        return np.exp(logs)

    def misfit(x: np.ndarray) -> np.ndarray:
        modes = Modes(*(binned * factors(x, edges[:-1] + (counts + 1) / 2)))
        bias, variance = clean_curves(modes, counts, curves.T, curves.lam)
        return np.r_[  # the floors keep terms too small to matter from steering the fit
            trust * np.log((bias + 1e-3 * scale) / (curves.bias + 1e-3 * scale)),
            trust * np.log((variance + 0.01) / (curves.variance + 0.01)),
            STIFFNESS * np.r_[x[0], np.diff(x[1:].reshape(2, -1)).ravel()],
        ]

    x = least_squares(
        misfit, np.zeros(1 + 2 * KNOTS), bounds=(-10, 10), loss="soft_l1", f_scale=0.1, ftol=1e-4
    ).x
    return Modes(*(np.array(start) * factors(x, np.arange(1, d + 2))))


def clean_curves(
    modes: Modes, counts: np.ndarray, T: np.ndarray, lam: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The bias (16), and the variance (17) at σ = 1, of modes that each occur ``counts`` times."""
    kappa = lam + modes.spectrum @ counts / T
    for _ in range(100):  # Newton's method falls monotonically to the root of (11)
        kept = modes.spectrum / (modes.spectrum + kappa[:, None])
        df1, df2 = kept @ counts, kept**2 @ counts
        kappa, before = (T * lam + kappa * (df1 - df2)) / (T - df2), kappa
        if (before - kappa < 1e-6 * kappa).all():
            break
    kept = modes.spectrum / (modes.spectrum + kappa[:, None])
    df2 = kept**2 @ counts
    return (1 - kept) ** 2 @ (counts * modes.power) * T / (T - df2), df2 / (T - df2)
