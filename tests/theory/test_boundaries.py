"""At the edge of a setting's range, a derivative is the one from inside, or it is not finite."""

import jax
import numpy as np
import pytest

import jaxcollapse as jc
from jaxcollapse import theory
from tests.theory.reference import POWER_LAW, D

pytestmark = pytest.mark.usefixtures("x64", "quick_compiler")
slow = pytest.mark.slow

EDGES = [
    pytest.param(lambda x: jc.Chain(30, 0.2, x), id="lam0"),
    pytest.param(lambda x: jc.Chain(30, 0.2, real_fraction=x), id="real rows"),
    pytest.param(lambda x: jc.Chain(30, 0.2, x, shared_design=True), id="shared lam0", marks=slow),
    pytest.param(lambda x: jc.Blend(7, 0.2, 1 - x, shared_design=True), id="weight", marks=slow),
    pytest.param(lambda x: jc.Accumulate(30, 0.2, x), id="pool lam0", marks=slow),
    pytest.param(
        lambda x: jc.Chain(30, 0.2, real_fraction=x, shared_design=True),
        id="shared real rows",
        marks=slow,
    ),
]


@pytest.mark.parametrize("workflow", EDGES)
def test_the_slope_at_an_edge_is_the_one_from_inside(workflow):
    def risk(x):
        return jc.risk(POWER_LAW, workflow(x), 3, 50, 1e-3, x)

    slope = jax.jit(lambda x: jax.jvp(risk, (x,), (1.0,)))
    (start, got), (end, _) = slope(0.0), slope(1e-9)
    assert float(got) == pytest.approx(float(end - start) / 1e-9, rel=1e-4)


def test_where_there_is_no_slope_none_is_given():
    quiet = jc.Problem(POWER_LAW.spectrum, POWER_LAW.w0, 0.0)
    edges = [
        lambda x: theory.generator_risk(quiet, jc.Chain(D, 0.0, x), 1),  # it grows as √λ0
        lambda x: jc.risk(POWER_LAW, jc.Chain(D, 0.2), 1, 50, 0.1, 1 - x),  # it jumps to inf
        lambda x: theory.ridgeless_risk(POWER_LAW, jc.Chain(30, 0.2, x), 1, 50),  # 0 alone
    ]
    for edge in edges:
        value, slope = jax.jit(lambda x, edge=edge: jax.jvp(edge, (x,), (1.0,)))(0.0)
        assert np.isfinite(value)
        assert not np.isfinite(slope)
