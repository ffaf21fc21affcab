"""Kernel ridge collapse beside scikit-learn and himalaya.

Every contender does the whole experiment in float64. The peers compute each kernel matrix once and
pass it as precomputed, and fit all generations' labels together.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import numpy as np

import jaxcollapse as jc


@dataclass(frozen=True)
class Workload:
    """Generations 0 to 5 with an RBF kernel, at σ = σ0 = 1."""

    data: jc.datasets.Data
    T: int = 1000
    T0: int = 200
    lam0: float = 1e-3
    gamma: float = 1e-4
    generations: int = 6
    lams: np.ndarray = field(default_factory=lambda: np.geomspace(1e-5, 1, 32))


def workload(mnist: str | None = None, quick: bool = False) -> Workload:
    """MNIST or, without its folder, random data of the same shape, which takes the same work."""
    if mnist and not quick:
        return Workload(jc.datasets.mnist(mnist))
    pool, held_out, columns = (600, 200, 40) if quick else (60_000, 10_000, 784)
    X = np.random.default_rng(0).standard_normal((pool + held_out, columns))
    y = 1.0 * (X[:, 0] > 0)
    data = jc.datasets.Data(X[:pool], y[:pool], X[pool:], y[pool:])
    return Workload(data, T=100, T0=40, gamma=1e-2) if quick else Workload(data)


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


def _one_seed(work: Workload, solver: Solver, seed: int) -> np.ndarray:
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


def ours(work: Workload, seeds: int) -> np.ndarray:
    """The risk over (seed, n, λ), as each contender returns it."""
    kernel, chain = jc.kernels.RBF(work.gamma), jc.Chain(work.T0, 1.0, work.lam0)
    axes = {"n": range(work.generations), "T": work.T, "lam": work.lams, "seeds": seeds}
    result = jc.kernels.simulate(work.data, kernel, chain, 1, **axes, theory=False, progress=False)
    return result["risk"].values[:, :, 0]


def scikit_learn(work: Workload, seeds: int) -> np.ndarray:
    return np.array([_one_seed(work, _by_scikit_learn, seed) for seed in range(seeds)])


def himalaya(work: Workload, seeds: int) -> np.ndarray:
    return np.array([_one_seed(work, _by_himalaya, seed) for seed in range(seeds)])


PEERS = {"scikit-learn": scikit_learn, "himalaya": himalaya}


def disagreement(work: Workload, peer: Callable[[Workload, int], np.ndarray]) -> float:
    """The largest relative gap between a peer's risks and ours, on the same rows and noise."""
    return float(np.abs(peer(work, 1)[0] / _one_seed(work, _by_jaxcollapse, 0) - 1).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", metavar="DIR")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="a small size, for correctness")
    arguments = parser.parse_args()
    work, seeds = workload(arguments.mnist, arguments.quick), arguments.seeds
    for name, peer in PEERS.items():
        if not (gap := disagreement(work, peer)) < 1e-8:
            raise SystemExit(f"{name} disagrees by {gap:.1e}")
        print(f"{name} agrees to {gap:.1e}")
    ours(work, seeds)  # compiles
    print(f"{'ms per seed':14}{'wall':>8}{'CPU':>8}{'ratio':>8}")
    base = None
    for name, contender in ({"jaxcollapse": ours} | PEERS).items():
        timings = []
        for _ in range(arguments.repeats):
            start = np.array([time.perf_counter(), time.process_time()])
            contender(work, seeds)
            timings.append([time.perf_counter(), time.process_time()] - start)
        wall, cpu = 1e3 * np.min(timings, 0) / seeds
        base = base or wall
        print(f"{name:14}{wall:8.0f}{cpu:8.0f}{wall / base:8.1f}")


if __name__ == "__main__":
    main()
