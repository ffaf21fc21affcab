"""Kernel ridge collapse beside scikit-learn and himalaya.

Every contender does the whole experiment in float64. The peers compute each kernel matrix once and
pass it as precomputed, and fit all generations' labels together.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import numpy as np

import jaxcollapse as jc


@dataclass(frozen=True)
class Job:
    """Generations 0 to 5 with an RBF kernel, at σ = σ0 = 1."""

    data: jc.datasets.Data
    T: int = 1000
    T0: int = 200
    lam0: float = 1e-3
    gamma: float = 1e-4
    generations: int = 6
    lams: np.ndarray = field(default_factory=lambda: np.geomspace(1e-5, 1, 32))


def workload(quick: bool) -> Job:
    """Random data of MNIST's shape, which takes the same work."""
    pool, held_out, columns = (600, 200, 40) if quick else (60_000, 10_000, 784)
    X = np.random.default_rng(0).standard_normal((pool + held_out, columns))
    y = 1.0 * (X[:, 0] > 0)
    data = jc.datasets.Data(X[:pool], y[:pool], X[pool:], y[pool:])
    return Job(data, T=100, T0=40, gamma=1e-2) if quick else Job(data)


# A solver fits the columns of Y on X for every λ, and predicts at Z: shape (λ, rows, columns).
Solver = Callable[[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _by_scikit_learn(
    gamma: float, X: np.ndarray, Y: np.ndarray, lams: np.ndarray, Z: np.ndarray
) -> np.ndarray:
    from sklearn import config_context
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.metrics.pairwise import rbf_kernel

    with config_context(assume_finite=True, skip_parameter_validation=True):
        gram, cross = rbf_kernel(X, gamma=gamma), rbf_kernel(Z, X, gamma=gamma)
        models = (KernelRidge(lam * len(X), kernel="precomputed").fit(gram, Y) for lam in lams)
        return np.array([model.predict(cross) for model in models])


def _by_himalaya(
    gamma: float, X: np.ndarray, Y: np.ndarray, lams: np.ndarray, Z: np.ndarray
) -> np.ndarray:
    """It takes one ridge per target, so copies of the targets share one decomposition."""
    from himalaya.kernel_ridge import rbf_kernel, solve_kernel_ridge_eigenvalues

    alphas = np.repeat(lams * len(X), Y.shape[1])
    gram, copies = rbf_kernel(X, gamma=gamma), np.tile(Y, len(lams))
    c = solve_kernel_ridge_eigenvalues(gram, copies, alphas, n_targets_batch=1)  # its fastest
    return (rbf_kernel(Z, X, gamma=gamma) @ c).reshape(len(Z), len(lams), -1).swapaxes(0, 1)


def _by_jaxcollapse(
    gamma: float, X: np.ndarray, Y: np.ndarray, lams: np.ndarray, Z: np.ndarray
) -> np.ndarray:
    with jax.enable_x64(True):
        model = jc.kernels.fit(jc.kernels.RBF(gamma), X, Y, lams)
        return np.asarray(jc.kernels.predict(model, Z)).swapaxes(0, 1)


def one_seed(work: Job, solver: Solver, seed: int) -> np.ndarray:
    """The risk over (n, λ). Each generator labels its successor's rows and the downstream ones."""
    rng, data = np.random.default_rng(seed), work.data
    last = rng.choice(len(data.y), work.T, replace=False)
    rows = rng.choice(len(data.y), work.T0, replace=False)
    labels, taught = data.y[rows], [data.y[last]]
    for _ in range(work.generations - 1):
        following = rng.choice(len(data.y), work.T0, replace=False)
        noisy = (labels + rng.standard_normal(work.T0))[:, None]
        Z = data.X[np.r_[following, last]]
        values = solver(work.gamma, data.X[rows], noisy, np.array([work.lam0]), Z).ravel()
        rows, labels, taught = following, values[: work.T0], [*taught, values[work.T0 :]]
    Y = np.transpose(taught) + rng.standard_normal((work.T, 1))
    values = solver(work.gamma, data.X[last], Y, work.lams, data.X_test)
    return ((values - data.y_test[:, None]) ** 2).mean(1).T


def ours(work: Job, seeds: int) -> np.ndarray:
    """The risk over (seed, n, λ), as each contender returns it."""
    kernel, chain = jc.kernels.RBF(work.gamma), jc.Chain(work.T0, 1.0, work.lam0)
    axes = {"n": range(work.generations), "T": work.T, "lam": work.lams, "seeds": seeds}
    result = jc.kernels.simulate(work.data, kernel, chain, 1, **axes, theory=False, progress=False)
    return result["risk"].values[:, :, 0]


PEERS = {"scikit-learn": _by_scikit_learn, "himalaya": _by_himalaya}


def disagreement(work: Job, solver: Solver) -> float:
    """The largest relative gap between a peer's risks and ours, on the same rows and noise."""
    return float(np.abs(one_seed(work, solver, 0) / one_seed(work, _by_jaxcollapse, 0) - 1).max())
