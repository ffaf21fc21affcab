"""The bias and variance of kernel ridge on clean data, in closed form from a Gram matrix."""

from typing import NamedTuple

import numpy as np

SHIFTS = 16  # ridges per sample size
SMALLEST = 8  # rows


class Curves(NamedTuple):
    """One entry per sample size and ridge. With label noise σ the risk is bias + σ² variance."""

    T: np.ndarray
    lam: np.ndarray
    bias: np.ndarray
    variance: np.ndarray


class Modes(NamedTuple):
    """Eigenvalues in falling order, and the share of the target's power s_j w0_j² on each."""

    spectrum: np.ndarray
    power: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, vectors: np.ndarray, y: np.ndarray) -> "Modes":
        """A Gram matrix's eigenpairs, taken as the population's."""
        return cls(values[::-1] / len(y), (y @ vectors)[::-1] ** 2 / len(y))


def rounding(values: np.ndarray) -> float:
    """The level below which an eigenvalue of a float64 Gram matrix is noise."""
    return len(values) * np.finfo(np.float64).eps * values.max()


def measure(gram: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> tuple[Curves, Modes]:
    """The curves from half of the rows down, halving each time, and the modes of the first half.

    Each block of rows is fitted and then judged on all the others.
    """
    curves, modes = [], None
    T = len(y) // 2
    while T >= SMALLEST:
        shifts, blocks = None, []
        for inside in _blocks(len(y), T, rng):
            values, vectors = np.linalg.eigh(gram[np.ix_(inside, inside)])
            if values[0] < -1e-6 * abs(values).max():
                raise ValueError("kernel must be positive semi-definite to be predicted")
            if values[-1] <= 0:
                continue
            modes = modes or Modes.of(values, vectors, y[inside])
            if shifts is None:
                low = np.quantile(values[values > 1e3 * rounding(values)], 0.1, method="lower")
                shifts = np.geomspace(low / 10, 10 * values[-1], SHIFTS)
            outside = np.setdiff1d(np.arange(len(y)), inside)
            features = gram[np.ix_(outside, inside)] @ vectors
            gains = 1 / (values[:, None] + shifts)
            errors = features @ (gains * (y[inside] @ vectors)[:, None]) - y[outside, None]
            blocks.append([(errors**2).mean(0), (features**2).mean(0) @ gains**2])
        if shifts is not None:
            curves.append([np.full(SHIFTS, T), shifts / T, *np.mean(blocks, 0)])
        T //= 2
    if modes is None:
        raise ValueError("kernel is zero on this data")
    return Curves(*np.concatenate(curves, axis=1)), modes


def _blocks(rows: int, T: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Disjoint blocks, drawn several times over from a small pool. Large ones vary little."""
    orders = (rng.permutation(rows) for _ in range(max(1024 // rows, 1)))
    blocks = [block for order in orders for block in order[: rows // T * T].reshape(-1, T)]
    return blocks[: 1 if T > 1024 else 64]
