"""Equation (11) and the stage recursion in 80-digit arithmetic, with no care for cancellation."""

import mpmath
import numpy as np

import jaxcollapse as jc

mp = mpmath.mp.clone()
mp.dps = 80

D = 12  # one size for most tests, so that they share compiled programs
POWER_LAW = jc.Problem.power_law(D, beta=2.0, r=0.375, sigma=0.3)
ISOTROPIC = jc.Problem.isotropic(D, sigma=0.3)


def kappa(spectrum, T, lam):
    """By bisection on log κ."""
    s = [mp.mpf(x) for x in spectrum if x > 0]
    if lam == 0 and len(s) <= T:
        return mp.zero
    low, high = mp.mpf(10) ** -200, 2 * (lam + sum(s))
    while high / low > 1 + mp.mpf(10) ** -35:
        middle = mp.sqrt(low * high)
        too_small = lam / middle + sum(x / (x + middle) for x in s) / T > 1
        low, high = (middle, high) if too_small else (low, middle)
    return low


def risk(problem, chain, n, T, lam, real_fraction=0.0):
    """The mean and variance of each weight, carried through n + 1 stages of a fresh Chain."""
    live = problem.spectrum > 0
    s, w0 = (np.array([mp.mpf(x) for x in a[live]]) for a in (problem.spectrum, problem.w0))
    sigma, mean, variance = mp.mpf(float(problem.sigma)), w0, 0 * w0
    settings = (chain.over(name, n) for name in ("T0", "sigma0", "lam0", "real_fraction"))
    stages, roots = [*zip(*settings, strict=True), (T, sigma, lam, real_fraction)], {}
    for rows, noise, ridge, p in (map(mp.mpf, stage) for stage in stages):
        if (rows, ridge) not in roots:
            roots[rows, ridge] = kappa(s, rows, ridge)
        a = s / (s + roots[rows, ridge])
        gap = s @ ((mean - w0) ** 2 + variance)
        noise = p * sigma**2 + (1 - p) * noise**2 + p * (1 - p) * gap
        mean, variance = w0 * p + mean * (1 - p), variance * (1 - p) ** 2
        noise += ((1 - a) ** 2 * s) @ (mean**2 + variance)
        mean, variance = a * mean, a**2 * (variance + noise / (rows - a @ a) / s)
    return s @ ((mean - w0) ** 2 + variance)


def awkward_problem(seed, decades, sigma=0.3):
    """Unsorted eigenvalues over many decades, two of them zero, with signal on all the others."""
    rng = np.random.default_rng(seed)
    spectrum = 10.0 ** (-decades * rng.random(D))
    w0 = rng.normal(size=D) * spectrum ** -rng.choice([0, 0.5])
    spectrum[rng.choice(D, 2, replace=False)] = 0
    return jc.Problem(spectrum, w0, sigma)
