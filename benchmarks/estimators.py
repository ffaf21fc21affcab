"""A chain of any estimator on scikit-learn's digits, beside a plain parallel loop.

The target is the digit modulo 2. Every contender fits the generators, and one downstream model
for each of generations 0 to 5.
"""

import itertools
import warnings
from dataclasses import dataclass
from multiprocessing.util import Finalize
from typing import Any

import numpy as np

import jaxcollapse as jc

WIDTH, STEPS, BATCH = 32, 100, 20
_keys = itertools.count()  # new draws in each run, so that no worker can recall a fit


@dataclass(frozen=True)
class Job:
    """``rows`` is both T0 and T, and ``noise`` both σ0 and σ."""

    data: jc.datasets.Data
    seeds: int = 32
    rows: int = 500
    noise: float = 0.1
    generations: int = 5

    @property
    def fits(self) -> int:
        """In one seed."""
        return 2 * self.generations + 1


def workload(quick: bool) -> Job:
    from joblib.externals.loky import get_reusable_executor
    from sklearn.datasets import load_digits

    # This process would otherwise wait minutes for the loop's idle workers before it ends.
    Finalize(None, lambda: get_reusable_executor().shutdown(), exitpriority=20)
    X, digit = load_digits(return_X_y=True)
    split = jc.datasets.from_arrays(X, digit % 2, scaling="overall")
    data = jc.datasets.Data(split.X, split.y, split.X_test, split.y_test)  # one split for all seeds
    return Job(data, seeds=8, generations=1) if quick else Job(data)


def contenders(name: str) -> tuple[Any, Any]:
    """Our estimator, and the loop's.

    The loop's network has the cheapest settings that were found to reach our risk, over Adam
    and L-BFGS, their numbers of steps, the batch, the rate and the penalty.
    """
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.neural_network import MLPRegressor

    if name == "network":
        network = jc.estimators.Network(WIDTH, STEPS, batch=BATCH, learning_rate=0.03)
        return network, MLPRegressor(hidden_layer_sizes=WIDTH, solver="lbfgs", max_iter=35, alpha=4)
    model = (
        KNeighborsRegressor(4)
        if name == "neighbours"
        else RandomForestRegressor(10, max_features=0.3)
    )
    return model, model


def flops(name: str, work: Job) -> float:
    """In one seed: the network's two large products, all distances, or sorting at every level."""
    rows, columns = work.rows, work.data.X.shape[1]
    each = {
        "network": 4 * STEPS * BATCH * columns * WIDTH,
        "neighbours": 2 * rows * rows * columns,
        "forest": 10 * 0.3 * columns * rows * np.log2(rows) ** 2,
    }
    return work.fits * each[name]


def ours(work: Job, estimator: Any) -> np.ndarray:
    """The risk over (seed, n, λ), as each contender returns it."""
    grid = {"n": range(work.generations + 1), "T": work.rows, "seeds": work.seeds}
    chain = jc.Chain(work.rows, work.noise)
    result = jc.simulate(
        work.data,
        chain,
        **grid,
        sigma=work.noise,
        estimator=estimator,
        key=next(_keys),
        progress=False,
    )
    return result["risk"].values[:, :, 0]


def loop(work: Job, model: Any, processes: int) -> np.ndarray:
    """A process for each core, which gets the data once for each of its seeds."""
    from joblib import Parallel, delayed

    one = delayed(one_seed)
    return np.array(Parallel(processes)(one(work, model, seed) for seed in range(work.seeds)))


def one_seed(work: Job, model: Any, seed: int) -> np.ndarray:
    """Each generator labels its successor's rows and the downstream ones, in one call."""
    from sklearn import clone, config_context
    from sklearn.exceptions import ConvergenceWarning

    rng, data = np.random.default_rng(seed), work.data

    def draw() -> np.ndarray:
        return rng.choice(len(data.y), work.rows, replace=False)

    def noise() -> np.ndarray:
        return work.noise * rng.standard_normal(work.rows)

    def fit(rows: np.ndarray, labels: np.ndarray) -> Any:
        fresh = clone(model)
        if "random_state" in fresh.get_params():
            fresh.set_params(random_state=int(rng.integers(2**31)))
        return fresh.fit(data.X[rows], labels)

    with (
        config_context(assume_finite=True, skip_parameter_validation=True),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        last, rows, shared = draw(), draw(), noise()
        labels, taught = data.y[rows], [data.y[last]]
        for _ in range(work.generations):
            teacher, rows = fit(rows, labels + noise()), draw()
            labels, passed = np.split(teacher.predict(data.X[np.r_[rows, last]]), 2)
            taught.append(passed)
        found = [fit(last, labels + shared).predict(data.X_test) for labels in taught]
    return np.mean((found - data.y_test) ** 2, axis=1, keepdims=True)
