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


def risks(
    problem, kind, settings, n, T, lam, seeds, real_fraction=0.0, features="gaussian", **last
):
    """The risk over (seed, n, T, lam). ``last`` holds the downstream stage's other keywords."""
    rng = np.random.default_rng(1)
    s, w0, sigma = problem.spectrum, problem.w0, float(problem.sigma)

    def own(stage, name, default):
        value = getattr(stage.get("synthetic"), name, None)
        return default if value is None else value

    def inputs(rows, stage):
        real = np.arange(int(rows)) < round(stage.get("real_fraction", 0.0) * rows)
        spectra = np.where(real[:, None], s, own(stage, "spectrum", s))
        return FEATURES[features](rng, (seeds, int(rows), len(s))) * np.sqrt(spectra), real

    def label(X, real, teachers, noise, stage):
        """The labels, and each row's share of the loss."""
        spread = np.sqrt(own(stage, "shift_variance", 0.0))
        shifted = (
            teachers + own(stage, "shift", 0.0) + spread * rng.standard_normal((seeds, len(s)))
        )
        y = np.where(real, X @ w0, np.matvec(X, shifted))
        y += np.where(real, sigma, own(stage, "noise", noise)) * rng.standard_normal(X.shape[:2])
        kept = np.ones(y.shape, bool)
        if verifier := stage.get("verifier"):
            belief = w0 + verifier.bias if verifier.bias.ndim else w0 * (1 + verifier.bias)
            opinion = X @ belief + verifier.noise * rng.standard_normal(X.shape[:2])
            kept = real | (abs(y - opinion) <= verifier.threshold)
        if (weight := stage.get("real_weight")) is None:
            return y, 1.0 * kept
        others = (kept & ~real).sum(-1, keepdims=True)
        return y, np.where(real, weight / real.sum(), kept * (1 - weight) / others)

    def basis(estimator):
        if not hasattr(estimator, "width"):
            return np.eye(len(s))
        return rng.standard_normal((seeds, len(s), int(estimator.width))) / estimator.width**0.5

    def fit(X, y, shares, penalty, S):
        root = np.sqrt(shares * shares.shape[-1] / shares.sum(-1, keepdims=True))
        return np.matvec(S, ridge(root[..., None] * X @ S, root * y, penalty))

    models, history = [np.tile(w0, (seeds, 1))], []
    for m in range(max(n)):
        now = {name: v[m] if isinstance(v, list) else v for name, v in settings.items()}
        if not m or not (now.get("shared_design") or kind == "Distil"):
            rows, real = inputs(now["T0"], now)
        X, (y, shares) = rows, label(rows, real, models[-1], now["sigma0"], now)
        history.append((X, y, shares))
        if kind == "Blend":
            y = now["weight"] * label(X, real, models[0], sigma, {})[0] + (1 - now["weight"]) * y
        if kind == "Distil" and m:
            y = (1 - now["xi"]) * history[0][1] + now["xi"] * np.matvec(X, models[-1])
        if kind == "Accumulate":
            X, y, shares = (np.concatenate(part, axis=1) for part in zip(*history, strict=True))
            chosen = (rng.random(y.shape) - shares).argsort(axis=1)[:, : now.get("subsample")]
            X = np.take_along_axis(X, chosen[..., None], 1)
            y, shares = (np.take_along_axis(part, chosen, 1) for part in (y, shares))
        S = basis(now.get("estimator", last.get("estimator")))
        models.append(fit(X, y, shares, now.get("lam0", 0.0), S))
    out, last = np.empty((seeds, len(n), len(T), len(lam))), last | {"real_fraction": real_fraction}
    for j, size in enumerate(T):
        (X, real), S = inputs(size, last), basis(last.get("estimator"))
        y, shares = label(X, real, np.stack([models[m] for m in n]), sigma, last)
        shares = shares if "verifier" in last else shares[0]
        for k, penalty in enumerate(lam):
            out[:, :, j, k] = ((fit(X, y, shares, penalty, S) - w0) ** 2 @ s).T
    return out


def assert_same_law(got, want):
    """Kolmogorov-Smirnov in every cell. A right sampler fails one call in ten thousand."""
    assert np.isfinite(got).all()
    got, want = (np.round(x.reshape(len(x), -1).astype(float), 9) for x in (got, want))
    p = ks_2samp(got, want, method="asymp").pvalue
    assert p.min() > 1e-4 / p.size, f"cell {p.argmin()} has p = {p.min():.1e}"


def assert_same_joint_law(got, want):
    """The cells, and the relative steps between neighbours along n, T and lam within a seed."""
    assert_same_law(got, want)
    for axis in [axis for axis in (1, 2, 3) if got.shape[axis] > 1]:
        steps = (np.diff(np.log(risks + 1e-9), axis=axis) for risks in (got, want))
        assert_same_law(*(np.round(step, 4) for step in steps))
