"""Small real data, and the literal process in scikit-learn."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import rbf_kernel

from jaxcollapse.datasets import Data, from_arrays

_X, _digit = load_digits(return_X_y=True)
DIGITS = from_arrays(_X, _digit % 2, scaling="overall", center=False)
SMALL = Data(DIGITS.X[:300], DIGITS.y[:300], DIGITS.X_test[:100], DIGITS.y_test[:100])
GAMMA = 0.01
_GRAM = rbf_kernel(np.r_[SMALL.X, SMALL.X_test], SMALL.X, gamma=GAMMA)


def literal_risk(rng, kind, *, n, T0, sigma0, lam0, T, lam, sigma, real_fraction=0.0, **options):
    """One seed on SMALL with the RBF kernel. A model is its values on the pool and test rows."""
    truth = np.r_[SMALL.y, SMALL.y_test]

    def draw(size):
        return rng.choice(len(SMALL.y), size, replace=False)

    def label(rows, model, noise, real=0.0):
        kept = np.arange(len(rows)) < round(real * len(rows))
        z = rng.normal(size=len(rows))
        return np.where(kept, truth[rows] + sigma * z, model[rows] + noise * z)

    def fit(rows, labels, ridge):
        system = _GRAM[np.ix_(rows, rows)] + ridge * len(rows) * np.eye(len(rows))
        return _GRAM[:, rows] @ np.linalg.solve(system, labels)

    model, shared, seen, answers = truth, draw(np.max(T0)), np.zeros(0, int), np.zeros(0)
    for size in np.broadcast_to(T0, n):
        rows = shared if options.get("shared_design") else draw(size)
        labels = label(rows, model, sigma0, options.get("generator_fraction", 0.0))
        if kind == "blend":
            labels += options["weight"] * (label(rows, truth, sigma) - labels)
        if kind == "accumulate":
            seen, answers = np.r_[seen, rows], np.r_[answers, labels]
            chosen = rng.permutation(len(seen))[: options.get("subsample")]
            rows, labels = seen[chosen], answers[chosen]
        model = fit(rows, labels, lam0)
    rows = draw(T)
    model = fit(rows, label(rows, model, sigma, real_fraction), lam)
    return np.mean((model - truth)[len(SMALL.y) :] ** 2)


def assert_same_mean(samples, others):
    error = np.hypot(*(np.std(x, ddof=1) / len(x) ** 0.5 for x in (samples, others)))
    assert abs(np.mean(samples) - np.mean(others)) < 4 * error
    assert error < 0.05 * np.mean(others)  # or the comparison would show nothing
