"""The bias and variance of kernel ridge on clean data, in closed form from a Gram matrix."""

import math
from typing import NamedTuple

import numpy as np

RIDGES = 10.0 ** (np.arange(-36, 7) / 3)  # in units of the largest eigenvalue
WORK = 3e8  # for one sample size, in multiplications: small blocks are repeated until it is spent
MOST_BLOCKS = 128


class Curves(NamedTuple):
    """With label noise σ, the risk is bias + σ² variance.

    Attributes:
        T, lam: the sample sizes and the ridges, both rising.
        means: the bias and the variance, over (2, T, lam).
        stderr: their standard errors.
    """

    T: np.ndarray
    lam: np.ndarray
    means: np.ndarray
    stderr: np.ndarray


class Sample(NamedTuple):
    """Eigenvalues in falling order, and the share of the target's power s_j w0_j² on each."""

    spectrum: np.ndarray
    power: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, vectors: np.ndarray, y: np.ndarray) -> "Sample":
        """A Gram matrix's eigenpairs, taken as the population's."""
        return cls(values[::-1] / len(y), (y @ vectors)[::-1] ** 2 / len(y))

    @property
    def rank(self) -> int:
        """The number of eigenvalues that are not rounding."""
        rounding = len(self.spectrum) * np.finfo(np.float64).eps * self.spectrum[0]
        return int((self.spectrum > rounding).sum())


def largest_size(rows: int) -> int:
    """The largest fit that is measured. A small table keeps only a fifth of its rows out."""
    return max(rows // 2, min(math.ceil(0.8 * rows), 1024))


def measure(
    gram: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> tuple[Curves, Sample, np.ndarray]:
    """The curves, and the eigenpairs and rows of one block of the largest size.

    Each block of rows is fitted, and then judged on all the others.
    """
    top = largest_size(len(y))
    blocks = _blocks(len(y), top, rng)
    first = _decomposed(gram, blocks[0])
    sample = Sample.of(*first, y[blocks[0]])
    if sample.spectrum[0] <= 0:
        raise ValueError("kernel is zero on this data")
    ridges = sample.spectrum[0] * RIDGES

    def curves(inside: np.ndarray) -> np.ndarray:
        values, vectors = first if inside is blocks[0] else _decomposed(gram, inside)
        outside = np.delete(np.arange(len(y)), inside)
        features = gram[np.ix_(inside, outside)].T @ vectors
        gains = 1 / (values[:, None] + len(inside) * ridges)
        errors = features @ (gains * (y[inside] @ vectors)[:, None]) - y[outside, None]
        return np.array([(errors**2).mean(0), (features**2).mean(0) @ gains**2])

    sizes, means, stderr = _sizes(top, sample.rank), [], []
    for T in sizes:
        each = np.array([curves(b) for b in (blocks if top == T else _blocks(len(y), T, rng))])
        means.append(each.mean(0))
        stderr.append(each.std(0) / math.sqrt(len(each)))
    return Curves(sizes, ridges, np.stack(means, 1), np.stack(stderr, 1)), sample, blocks[0]


def _decomposed(gram: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(gram[np.ix_(rows, rows)])
    if values[0] < -1e-6 * abs(values).max():
        raise ValueError("kernel must be positive semi-definite to be predicted")
    return values, vectors


def _sizes(top: int, rank: int) -> np.ndarray:
    """From 1 to ``top``. The rank is among them, since a fit of that size is the least stable."""
    sizes = [top]
    while sizes[-1] > 1:
        sizes.append(int(sizes[-1] / (2 if sizes[-1] > 512 else math.sqrt(2))))
    return np.unique([*sizes, rank] if rank < 0.9 * top else sizes)


def _blocks(rows: int, T: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Windows that go evenly round shuffles of the rows, so that all rows count alike."""
    windows = math.ceil(rows / min(T, rows - T) - 0.1)
    wanted = np.clip(WORK // (T * (T + len(RIDGES)) * rows), 1, MOST_BLOCKS)
    blocks: list[np.ndarray] = []
    while len(blocks) < wanted:
        order = np.tile(rng.permutation(rows), 2)
        blocks += [order[i * rows // windows :][:T] for i in range(windows)]
    return blocks[: 1 if T > 2048 else MOST_BLOCKS + 8]
