"""Monte Carlo for kernel ridge regression on real data."""

import hashlib
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ..core import checks
from ..core.numerics import is_traced
from ..sampling.kernel_learner import check_pool
from ..sampling.kernel_seed import Assess, Setting, Teach
from ..sources import Data
from ..workflows import Workflow
from .equivalent_problem import predicted_risk
from .experiment import Experiment, Options, RunOptions
from .results import record
from .results.grid import Grid
from .run import require_room, run

COMPILATION = 1e11  # about the arithmetic that a CPU does in the time it takes to compile a stage


def simulate(
    data: Data,
    kernel: Any,
    chain: Workflow,
    sigma: Any,
    n: Any,
    T: Any,
    lam: Any,
    seeds: int = 10,
    key: Any = 0,
    *,
    real_fraction: float = 0.0,
    theory: bool = True,
    **options: Unpack[RunOptions],
) -> xr.Dataset:
    """Simulate Section 6's kernel experiment, for every combination of ``n``, ``T`` and ``lam``.

    Each stage draws its own rows from the pool without replacement. The risk is the mean squared
    error against the noiseless target on the test rows. All else is as in ``jc.simulate``.

    Args:
        kernel: ``RBF``, ``Polynomial``, ``Linear``, or any JAX function of two rows.
        sigma: the noise on the downstream labels, and on real labels within the chain.
        theory: also predict the risk, through ``estimate_problem``.
        options: ``out``, ``overwrite``, ``summary``, ``precision``, ``batch_size``, ``progress``.

    Returns:
        ``risk`` over (seed, n, T, lam), with ``risk_mean``, ``risk_stderr`` and ``theory``.
    """
    settings = Options(seeds, key, **options)
    grid = Grid.of(n, T, lam)
    require_room(grid, settings)
    setting = Setting.checked(data, kernel, sigma)
    return run(experiment(setting, chain, grid, settings, real_fraction, theory), settings)


def experiment(
    setting: Setting,
    chain: Workflow,
    grid: Grid,
    options: Options,
    real_fraction: Any = 0.0,
    theory: bool = True,
) -> Experiment:
    """Check the arguments of ``simulate``, and plan one seed."""
    if is_traced(setting, chain):
        raise ValueError("data, kernel and chain must be known values: under jit, use sample_risk")
    data = setting.data
    check_pool("T", grid.T.max(), data)
    teach = Teach(setting, chain, grid.n)
    if not chain.valid():
        raise ValueError("chain holds a value that is not allowed")
    checks.choice("theory", theory, (False, True))
    real = checks.fraction("real_fraction", real_fraction, (0,))
    capacities = _capacities(grid, data, teach.width, options.seeds)
    assess = [
        Assess(setting, np.array(T, np.float64), ridge, real, capacities[T])
        for T, ridge in zip(grid.T, grid.ridge, strict=True)
    ]
    attrs = {
        "model": "kernel",
        "kernel": record.describe(setting.kernel),
        "data_sha256": checksum(data),
        "pool_rows": len(data.X),
        "held_out_rows": len(data.X_test),
        "columns": data.X.shape[1],
        "sigma": float(setting.sigma),
        "chain": record.describe(chain),
        "real_fraction": float(real),
    }

    def predict() -> Any:
        if not theory:
            return None
        largest = max(grid.T.max(), teach.width)
        return predicted_risk(setting, str(attrs["data_sha256"]), chain, grid, real, largest)

    remedy = "raise lam and lam0" + ", or use float64" * (options.dtype == np.float32)
    cause = f"the kernel overflowed, or a ridge is lost in {options.dtype} rounding: {remedy}"
    return Experiment(grid, teach, assess, xr.Dataset(attrs=attrs), predict, nan_cause=cause)


def checksum(data: Data) -> str:
    """SHA-256 of X, y, X_test and y_test in turn, as little-endian float64 in row order."""
    digest = hashlib.sha256()
    for array in data.X, data.y, data.X_test, data.y_test:
        digest.update(np.ascontiguousarray(array, "<f8").data)
    return digest.hexdigest()


def _capacities(grid: Grid, data: Data, width: int, seeds: int) -> dict[int, int]:
    """The rows that each T is padded to: a larger T's, where that costs less than compiling."""
    (held_out, columns), (teachers, _, ridges) = data.X_test.shape, grid.shape

    def work(rows: float) -> float:
        kernel_values = (held_out + rows + teachers * width) * (2 * columns + 100)
        return seeds * rows * (kernel_values + 2 * held_out * teachers * ridges + 4 * rows**2)

    capacities, capacity, wasted = {}, 0, np.inf
    for T in sorted(set(grid.T.tolist()), reverse=True):
        wasted += work(capacity) - work(T)
        if wasted > COMPILATION:
            capacity, wasted = T, 0.0
        capacities[T] = capacity
    return capacities
