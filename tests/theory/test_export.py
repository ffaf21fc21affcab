import jax
import numpy as np
import pytest

import jaxcollapse as jc
from tests.lowering import assert_lowers
from tests.theory.reference import POWER_LAW

ENTRY_POINTS = {
    "optimum": lambda x: jc.optimal_lambda(POWER_LAW, jc.Blend(30, x, 0.5), [1, 2], 20).lam,
    "parts": lambda x: jc.theory.decompose(POWER_LAW, jc.Accumulate(9, x), 3, 20, x, 0.5),
    "gradient": jax.grad(lambda x: jc.theory.generator_risk(POWER_LAW, jc.Chain(9, 0.1, x), 3)),
    "kappa": lambda x: jc.theory.degrees_of_freedom([1, 2], jc.kappa([1, 2], 5, x)),
    "contour": lambda x: jc.risk(POWER_LAW, jc.Chain(9, 0.1, x, shared_design=True), 3, 20, x),
    "general": lambda x: jc.risk(
        POWER_LAW, jc.Chain(30, x, verifier=jc.Verifier(1.0)), 3, 20, x, 0.5, real_weight=x
    ),
    "memory": lambda x: jc.risk(POWER_LAW, jc.Accumulate(9, x, subsample=20), 3, 20, x),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_lowers_for_accelerators_in_full_precision(name):
    assert_lowers(ENTRY_POINTS[name], np.float32(0.1))
