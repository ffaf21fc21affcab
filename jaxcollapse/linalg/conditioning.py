"""Bounds on how ill-conditioned a stage can be, which decide the routes that may solve it."""

import numpy as np

RARE = 1e-9  # the chance, per design, that a bound fails

# The largest condition number that a route may meet. Times the rounding unit it bounds the
# relative error of a fit, by about 1e-7 and 1e-4; typical errors are a thousand times smaller.
LIMIT = {np.dtype(np.float64): 1e9, np.dtype(np.float32): 1e3}


def white(T: float, d: float) -> float:
    """The condition number of a white T × d design's Gram matrix.

    The least singular value falls below ε (√N - √(n - 1)) with a chance of about ε^(N - n + 1),
    where N and n are the longer and the shorter side (Rudelson and Vershynin).
    """
    long, short = max(T, d), min(T, d)
    least = RARE ** (1 / (long - short + 1)) * (long**0.5 - (short - 1) ** 0.5)
    return ((long**0.5 + short**0.5) / least) ** 2


def plain(spectrum: np.ndarray, T: float, lam: float) -> float:
    """That of the sample covariance plus λ, on its range. ``spectrum`` falls from 1."""
    d = len(spectrum)
    modes = d if d <= T else min(d, 2 * int(T) + 32)  # the others only raise the least eigenvalue
    largest = (1 + (spectrum.sum() / T) ** 0.5) ** 2
    least = spectrum[modes - 1] * (1 + (modes / T) ** 0.5) ** 2 / white(T, modes)
    return 1 + largest / (least + lam)


def scaled(spectrum: np.ndarray, T: float, lam: float) -> float:
    """The same after the best diagonal scaling, which is what Cholesky's accuracy depends on."""
    d = len(spectrum)
    return min(plain(spectrum, T, lam), white(T, d) if d <= T else np.inf)
