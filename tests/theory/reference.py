"""Equation (11) and the stage recursion in 80-digit arithmetic, with no care for cancellation."""

from functools import cache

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


@cache
def _effective_weights(spectra, rows, loss, lam, width):
    """The general stage's (e_real, e_synthetic, λ / q), by Newton's method on their logarithms."""
    spectra, rows, loss = map(np.array, (spectra, rows, loss))
    d, x = spectra.shape[1], mp.matrix([0, 0, 0])
    for _ in range(1000):
        e = np.array([mp.exp(value) for value in x])
        parts = e[:, None] * np.vstack([spectra, np.ones(d)])
        shares = parts / parts.sum(0)
        own = np.append(rows * e[:2] / loss, width * lam / e[2])
        gradient = shares.sum(1) + np.append(own[:2] - rows, width - d - own[2])
        step = mp.lu_solve(
            mp.matrix((np.diag(shares.sum(1) + own) - shares @ shares.T).tolist()), list(gradient)
        )
        x -= step / max(1, max(map(abs, step)) / 1.5)
        if max(map(abs, step)) < 1e-25:
            return e
    raise AssertionError("the reference did not converge")


def general_risk(problem, stages):
    """Each stage is a dict of T, lam, fraction, weight, width, spectrum, shift, variance, noise."""

    def exact(values):
        return np.array([mp.mpf(x) for x in np.broadcast_to(values, problem.d)])

    s, w0 = exact(problem.spectrum), exact(problem.w0)
    mean, variance = w0, 0 * w0
    for stage in stages:
        p, weight = mp.mpf(stage["fraction"]), mp.mpf(stage["weight"])
        rows, loss = stage["T"] * np.array([p, 1 - p]), np.array([weight, 1 - weight])
        spectra, width = np.array([s, exact(stage["spectrum"])]), mp.mpf(min(stage["width"], 1e30))
        frozen = tuple(map(tuple, spectra)), tuple(rows), tuple(loss)
        *e, ridge = _effective_weights(*frozen, mp.mpf(stage["lam"] or 1e-35), width)
        e = np.array(e)[:, None]
        total = (e * spectra).sum(0) + ridge
        c, a = e * spectra / total, (e * spectra).sum(0) / total
        teachers = np.array([w0, mean + exact(stage["shift"])])
        variance = variance + exact(stage["variance"])
        mean = (c * teachers).sum(0)
        # The variance that each unit of (R_real, R_synthetic, B) adds, and what they are made of.
        sampling = e * c / total / rows[:, None]
        adds = np.vstack([sampling, (1 - a) ** 2])
        system = np.vstack([spectra @ adds.T, np.append(sampling.sum(1), a @ a) / width])
        missed = (mean - teachers) ** 2 + (c[1] - np.array([[0], [1]])) ** 2 * variance
        known = np.array([mp.mpf(float(problem.sigma)), stage["noise"]]) ** 2
        known = [*known + (spectra * missed).sum(1), (mean**2 + c[1] ** 2 * variance).sum() / width]
        levels = mp.lu_solve(mp.eye(3) - mp.matrix(system.tolist()), known)
        variance = c[1] ** 2 * variance + np.array(list(levels)) @ adds
    return s @ ((mean - w0) ** 2 + variance)
