"""Every workflow word for word in NumPy, sharing no code with the package."""

import numpy as np

import jaxcollapse as jc


def fit(X, y, lam):
    T, d = X.shape
    if d > T:
        return X.T @ np.linalg.solve(X @ X.T + lam * T * np.eye(T), y)
    return np.linalg.solve(X.T @ X + lam * T * np.eye(d), X.T @ y)


def _setting(workflow, name, m):
    value = getattr(workflow, name, np.array(0.0))
    return float(value[m] if value.ndim else value)


def literal_risks(problem, workflow, n, T, lam, real_fraction=0.0, seeds=100):
    """Per seed, the risk of generator n and that of the downstream model."""
    rng = np.random.default_rng(0)
    s, w0, sigma = problem.spectrum, problem.w0, problem.sigma

    def draw(rows):
        return rng.standard_normal((rows, len(s))) * np.sqrt(s)

    def label(X, teacher, noise, share=0.0):
        real, z = np.arange(len(X)) < round(share * len(X)), rng.standard_normal(len(X))
        return np.where(real, X @ w0 + sigma * z, X @ teacher + noise * z)

    def generator():
        w, X, designs, labels = w0, None, [], []
        for m in range(n):
            T0, sigma0, lam0, share, weight = (
                _setting(workflow, name, m)
                for name in ("T0", "sigma0", "lam0", "real_fraction", "weight")
            )
            X = X if m and workflow.shared_design else draw(int(T0))
            y = label(X, w, sigma0, share)
            if isinstance(workflow, jc.Blend):
                y = weight * label(X, w0, sigma) + (1 - weight) * y
            if isinstance(workflow, jc.Accumulate):
                designs, labels = [*designs, X], [*labels, y]
                pool, y = np.vstack(designs), np.concatenate(labels)
                chosen = rng.permutation(len(y))[: workflow.subsample]
                w = fit(pool[chosen], y[chosen], lam0)
            else:
                w = fit(X, y, lam0)
        return w

    risks = np.empty((seeds, 2))
    for seed in range(seeds):
        w, X = generator(), draw(T)
        model = fit(X, label(X, w, sigma, real_fraction), lam)
        risks[seed] = s @ (w - w0) ** 2, s @ (model - w0) ** 2
    return risks
