"""Float32 against float64, compiled as users get it."""

import numpy as np
import pytest

import jaxcollapse as jc
from tests.sampling.test_law import GRID, ISOTROPIC, SEEDS, W0


@pytest.mark.parametrize("problem", [ISOTROPIC, jc.Problem(np.logspace(0, -20, 6), W0, 0.4)])
def test_float32_repeats_float64_seed_by_seed(problem):
    """So it has the same law, at λ = 1e-9 and on a spectrum spanning 1e20 too."""
    chain, grid = jc.Chain(3, 0.3), GRID | {"T": [1, 3, 6, 7, 10**12]}
    single, double = (
        jc.simulate(problem, chain, **grid, seeds=SEEDS, precision=name, theory=False)["risk"]
        for name in ("float32", "float64")
    )
    assert single.dtype == np.float32
    assert abs(single / double - 1).quantile(0.99, "seed").max() < 2e-3
