import re

import jax
import numpy as np
import pytest

import jaxcollapse as jc
from tests.theory.reference import POWER_LAW

ENTRY_POINTS = {
    "optimum": lambda x: jc.optimal_lambda(POWER_LAW, jc.Blend(30, x, 0.5), [1, 2], 20).lam,
    "contour": lambda x: jc.risk(POWER_LAW, jc.Chain(9, 0.1, x, shared_design=True), 3, 20, x),
    "memory": lambda x: jc.risk(POWER_LAW, jc.Accumulate(9, x, subsample=20), 3, 20, x),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_lowers_for_accelerators_in_full_precision(name):
    exported = jax.export.export(jax.jit(ENTRY_POINTS[name]), platforms=["cuda", "tpu"])
    program = exported(np.float32(0.1)).mlir_module()
    assert "callback" not in program
    assert all("HIGHEST" in line for line in re.findall(r"stablehlo\.dot_general.*", program))
