"""From a data set and a kernel to a ``Problem``, in float64 whatever JAX's flag."""

import warnings
from typing import Any

import jax
import numpy as np

from ..core import checks
from ..core.numerics import cast
from ..estimators.kernel_functions import Custom, as_kernel
from ..sources import Data, Problem
from ..theory.equivalent.calibration import LEAST_ROWS, EstimatedProblem, problem_from_gram
from ..workflows import StagedWorkflow, Workflow
from .prediction import predicted
from .results import record
from .results.grid import Grid

ROWS = 2048
MOST_ROWS = 16384  # a Gram matrix of 2 GB
_estimates: dict[tuple[str, str, int], Problem] = {}  # the last few, for repeated runs


def estimate_problem(
    data: Data, kernel: Any, sigma: Any, *, rows: int = ROWS, key: int = 0
) -> EstimatedProblem:
    """The ``Problem`` for which ``risk`` and ``optimal_lambda`` predict this kernel on this data.

    It reads the pool alone, never the test rows. Its ``exponents`` hold the fit of (β, r).

    Args:
        sigma: the noise on real labels.
        rows: how many of the pool's rows to use. Sample sizes past half of them are extrapolated.
        key: the seed that picks the rows.
    """
    checks.instance("data", data, Data)
    kernel, sigma = as_kernel(kernel), checks.non_negative("sigma", sigma, (0,))
    rows = min(checks.integer("rows", rows), len(data.X))
    if not LEAST_ROWS <= rows <= MOST_ROWS:
        raise ValueError(
            f"rows, and the pool, must give from {LEAST_ROWS} to {MOST_ROWS:,} rows, not {rows:,}"
        )
    rng = np.random.default_rng(checks.integer("key", key, checks.index))
    y = np.asarray(data.y, np.float64)
    by_target = np.lexsort([rng.random(len(y)), y])  # even steps through it keep the target's law
    chosen = by_target[((np.arange(rows) + 0.5) * len(y) / rows).astype(int)]
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        inputs = cast((kernel, np.asarray(data.X)[chosen]), np.float64)
        gram = np.asarray(_gram(*inputs))
    if not np.isfinite(gram).all():
        raise ValueError("kernel overflows on this data: scale the features, or lower gamma")
    return problem_from_gram(gram, y[chosen], sigma, rng)


def predicted_risk(
    data: Data,
    kernel: Any,
    sigma: Any,
    checksum: str,
    chain: Workflow,
    grid: Grid,
    real_fraction: Any,
    largest: int,
) -> Any:
    """The prediction over a grid whose fits have up to ``largest`` rows; None if there is none."""
    if not isinstance(chain, StagedWorkflow):
        return None
    rows = int(np.clip(2 * largest, ROWS, MOST_ROWS // 2))
    name = checksum, record.describe(kernel), rows
    try:
        if name not in _estimates or isinstance(kernel, Custom):  # known by its name alone
            if len(_estimates) > 8:
                _estimates.clear()
            _estimates[name] = estimate_problem(data, kernel, 0.0, rows=rows)
    except ValueError as error:
        warnings.warn(f"the run has no prediction: {error}", RuntimeWarning, stacklevel=2)
        return None
    problem = Problem(_estimates[name].spectrum, _estimates[name].w0, sigma)
    return predicted(problem, chain, grid, real_fraction)


@jax.jit
def _gram(kernel: Any, X: jax.Array) -> jax.Array:
    return kernel(X, X)
