"""The modes of the Gaussian problem that behaves like a kernel on a data set.

A Gram matrix's own eigenpairs are a poor population where the spectrum falls slowly. The part of
K(x, x) that belongs to countless tiny modes acts as a ridge, but the sample shows it as one
sizeable eigenvalue per row, on which the theory then puts noise; rows of large norm add to that.
So the eigenpairs are only the start: they are rescaled, smoothly in their rank, until the clean
bias (16) and variance (17) match those that the Gram matrix gives on held-out rows.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..fixed_point import solve
from ..modes import Modes
from .held_out import Curves, Sample

KNOTS = 12  # of the rescaling, evenly spaced in log rank
STIFFNESS = 0.15  # the cost of a step in it, beside a relative misfit of one point of a curve
BINS = 96  # modes of nearly equal rank are fitted as one
CELLS = 128  # points of the curves that are solved in one call
TAIL = 8  # a spectrum that does not end is continued to this many times the rows of its block
NOISES = np.array([0.003, 0.1, 1])  # the label noises that the fit serves, over the target's power


def continued(sample: Sample) -> tuple[Sample, int]:
    """The trusted modes, a power-law tail if the spectrum goes on, and a last mode at 0.

    Beside them comes the number that are trusted.
    """
    (spectrum, power), rank = sample, sample.rank
    if rank < 0.9 * len(spectrum):  # short of that, repeated rows may be all that the rank lacks
        return Sample(np.r_[spectrum[:rank], 0], np.r_[power[:rank], power[rank:].sum()]), rank
    half = len(spectrum) // 2  # the lower half of a sample spectrum says little of the population
    beyond = np.arange(half + 1, TAIL * len(spectrum) + 1) / half
    rest = power[half:].sum()
    tail = 0.75 * rest * beyond**-1.5 / (beyond**-1.5).sum()
    spectrum = np.r_[spectrum[:half], spectrum[half] * beyond**-1.5, 0]
    return Sample(spectrum, np.r_[power[:half], tail, 0.25 * rest]), half


def calibrated(start: Sample, curves: Curves) -> tuple[Sample, np.ndarray]:
    """``start`` rescaled by robust least squares on log risks, and its own ``curves.means``."""
    d = len(start.spectrum) - 1
    edges = np.r_[np.unique(np.geomspace(1, d + 1, BINS).round().astype(int)) - 1, d + 1]
    counts = np.diff(edges)
    binned = np.add.reduceat(np.array(start), edges[:-1], axis=1) / counts
    knots = np.linspace(0, np.log(d + 1), KNOTS)
    T, lam = np.meshgrid(curves.T, curves.lam, indexing="ij")
    noises = NOISES[:, None] * (start.power.sum() or 1.0)
    used, risks, weights = _targets(curves, noises)

    def factors(x: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        logs = np.array([np.interp(np.log(ranks), knots, row) for row in x[1:].reshape(2, -1)])
        logs[1, -1] = x[0]  # the mode at 0 has a factor of its own
        return np.exp(logs)

    def modes(x: np.ndarray) -> Sample:
        return Sample(*(binned * factors(x, edges[:-1] + (counts + 1) / 2)))

    def misfit(x: np.ndarray) -> np.ndarray:
        bias, variance = clean_curves(modes(x), counts, T[used], lam[used])
        steps = np.r_[x[0], np.diff(x[1:].reshape(2, -1)).ravel()]
        return np.r_[
            np.ravel(weights * np.log((bias + noises * variance) / risks)), STIFFNESS * steps
        ]

    from scipy.optimize import least_squares  # slow to import, and only a data set needs it

    options = {"loss": "cauchy", "f_scale": 0.05, "ftol": 1e-3, "max_nfev": 30}
    x = least_squares(misfit, np.zeros(1 + 2 * KNOTS), bounds=(-10, 10), **options).x
    predicted = clean_curves(modes(x), counts, T.ravel(), lam.ravel()).reshape(curves.means.shape)
    return Sample(*(np.array(start) * factors(x, np.arange(1, d + 2)))), predicted


def _targets(curves: Curves, noises: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points (T, λ) to fit, and their risks and weights for each noise.

    Ridges near the best count most. Far below it, rare rows decide the risk of real data, which
    no Gaussian problem can follow.
    """
    (bias, variance), T = curves.means, curves.T[:, None]
    risks = bias + noises[..., None] * variance
    # The theory is asymptotic, with an error of order 1 / (T - df2) = (1 + variance) / T.
    weights = risks.min(-1, keepdims=True) / risks / np.hypot(1, 30 * (1 + variance) / T)
    moving = abs(np.gradient(np.log(risks), axis=-1)).max(0) > 0.003  # a plateau counts once
    best = risks[-1] == risks[-1].min(-1, keepdims=True)
    used = (T >= 8) & (best | (moving & (weights.max(0) > 0.02)))
    return used, risks[:, used], weights[:, used]


def clean_curves(modes: Sample, counts: np.ndarray, T: np.ndarray, lam: np.ndarray) -> np.ndarray:
    """The bias (16), and the variance (17) at σ = 1, of modes that each occur ``counts`` times.

    Inputs are padded, so that one compiled program serves every data set.
    """
    unit, power = modes.spectrum.max(), counts * modes.power
    columns = np.array([modes.spectrum / unit, counts, power / (power.sum() or 1)])
    columns = np.pad(columns, ((0, 0), (0, -len(counts) % BINS)))
    cells = np.pad([T, lam / unit], ((0, 0), (0, -len(T) % CELLS)), "edge")
    parts = [_curves(columns, part) for part in np.split(cells, cells.shape[1] // CELLS, axis=1)]
    return np.concatenate(parts, axis=1)[:, : len(T)] * [[power.sum()], [1]]


@jax.jit
def _curves(columns: Array, cells: Array) -> Array:
    (spectrum, counts, power), (T, lam) = columns, cells
    modes = Modes(spectrum, counts, power, spectrum, counts)
    shares = modes.shares(solve(modes, T, lam)[:, None])
    df2 = jax.tree.map(lambda terms: terms.sum(1), modes.df2(shares))
    variance = (df2.whole + df2.rest) / df2.slack(T)
    return jnp.stack([(1 + variance) * (power * shares.b**2).sum(1), variance])
