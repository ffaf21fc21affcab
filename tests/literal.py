"""Every workflow word for word in NumPy, with seeds on the first axis."""

import numpy as np
from scipy.stats import ks_2samp

FEATURES = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "rademacher": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "student-t:4": lambda rng, shape: rng.standard_t(4, shape) / np.sqrt(2),
}


def ridge(X, y, lam):
    left, values, right = np.linalg.svd(X, full_matrices=False)
    values = np.where(values > 1e-13 * values[..., :1], values, 0)
    gain = np.divide(
        values, values**2 + lam * X.shape[-2], out=np.zeros_like(values), where=values > 0
    )
    return np.vecmat(gain * np.vecmat(y, left), right)


def risks(problem, kind, settings, n, T, lam, seeds, real_fraction=0.0, features="gaussian"):
    """The risk over (seed, n, T, lam)."""
    rng = np.random.default_rng(1)
    s, w0, sigma = problem.spectrum, problem.w0, float(problem.sigma)

    def inputs(rows):
        return FEATURES[features](rng, (seeds, int(rows), len(s))) * np.sqrt(s)

    def label(X, teacher, noise, share=0.0):
        real = np.arange(X.shape[1]) < round(share * X.shape[1])
        mean = np.where(real, X @ w0, np.matvec(X, teacher))
        return mean + np.where(real, sigma, noise) * rng.standard_normal(mean.shape)

    models, rows, labels = [np.tile(w0, (seeds, 1))], [], []
    for m in range(max(n)):
        now = {name: v[m] if np.ndim(v) else v for name, v in settings.items()}
        X = rows[0] if m and now.get("shared_design") else inputs(now["T0"])
        y = label(X, models[-1], now["sigma0"], now.get("real_fraction", 0.0))
        rows.append(X)
        labels.append(y)
        if kind == "Blend":
            y = now["weight"] * label(X, models[0], sigma) + (1 - now["weight"]) * y
        if kind == "Accumulate":
            X, y = np.concatenate(rows, axis=1), np.concatenate(labels, axis=1)
            chosen = rng.random(y.shape).argsort(axis=1)[:, : now.get("subsample")]
            X, y = np.take_along_axis(X, chosen[..., None], 1), np.take_along_axis(y, chosen, 1)
        models.append(ridge(X, y, now.get("lam0", 0.0)))
    out = np.empty((seeds, len(n), len(T), len(lam)))
    for j, size in enumerate(T):
        X = inputs(size)
        y = np.stack([label(X, models[m], sigma, real_fraction) for m in n])
        for k, penalty in enumerate(lam):
            out[:, :, j, k] = ((ridge(X, y, penalty) - w0) ** 2 @ s).T
    return out


def assert_same_law(got, want):
    """Kolmogorov-Smirnov in every cell. A right sampler fails one call in ten thousand."""
    assert np.isfinite(got).all()
    got, want = (np.round(x.reshape(len(x), -1).astype(float), 9) for x in (got, want))
    p = ks_2samp(got, want, method="asymp").pvalue
    assert p.min() > 1e-4 / p.size, f"cell {p.argmin()} has p = {p.min():.1e}"
