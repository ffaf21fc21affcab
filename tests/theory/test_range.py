"""Known input that the working type cannot hold gives the right value or a refusal."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxcollapse as jc
from jaxcollapse import theory
from tests.theory import reference
from tests.theory.reference import ISOTROPIC, POWER_LAW, D

PAPER = jc.Chain(30, 0.2)


def rescaled(problem, scale):
    return jc.Problem(scale * problem.spectrum, problem.w0 / scale**0.5, problem.sigma)


@pytest.mark.parametrize("beta", [20, 60])
def test_modes_below_float32_still_count(beta):
    problem, chain = jc.Problem.power_law(300, beta, 0.5, 1), jc.Chain(600, 1)
    assert jc.risk(problem, chain, 5, 1000, 0) == pytest.approx(5 + 300 / 700, rel=1e-6)
    assert theory.generator_risk(problem, chain, 5) == pytest.approx(5, rel=1e-6)
    assert theory.degrees_of_freedom(problem.spectrum, 0.0) == pytest.approx(300)


@given(
    seed=st.integers(0, 99),
    decades=st.sampled_from([3, 45, 90]),
    scale=st.sampled_from([1e-45, 1e-20, 1.0, 1e45]),
    T=st.sampled_from([3, 9, 10, 10 + 1e-9, 11, 1000]),
    lam=st.sampled_from([0, 1e-60, 1e-30, 1e-3, 1e50]),
    lam0=st.sampled_from([0, 1e-45, 1e-3]),
)
def test_float32_is_right_or_refuses(seed, decades, scale, T, lam, lam0):
    spectrum = reference.awkward_problem(seed, decades).spectrum
    problem, chain = rescaled(jc.Problem(spectrum, np.ones(D), 0.3), scale), jc.Chain(14, 0.2, lam0)
    if T == 10 and lam == 0:
        return
    try:
        got = float(jc.risk(problem, chain, 2, T, lam))
    except ValueError as error:
        assert "float32" in str(error)
    else:
        assert got == pytest.approx(float(reference.risk(problem, chain, 2, T, lam)), rel=1e-4)


@pytest.mark.parametrize("scale", [1e-33, 1e33])
def test_a_spectrum_near_the_ends_of_the_range_is_rescaled(scale):
    problem = rescaled(ISOTROPIC, scale)
    assert jc.kappa(problem.spectrum, D / 2, 0.0) == pytest.approx(scale, rel=1e-6, abs=0)
    best = jc.optimal_lambda(problem, PAPER, 0, 40)
    assert best.lam == pytest.approx(scale * 0.3**2 * D / 40, rel=2e-4, abs=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.risk(jc.Problem([1.0], [1e-30], 0.0), PAPER, 0, 5, 0.1), "null risk"),
        (lambda: jc.risk(jc.Problem([1.0], [1.0], 1e-25), PAPER, 0, 1, 0.0), "sigma = 1e-25"),
        (lambda: theory.generator_risk(POWER_LAW, jc.Chain(30, 1e25), 1), "sigma0"),
        (lambda: jc.risk(POWER_LAW, PAPER, 1, D, 1e-50), "lam = 1e-50"),
        (lambda: jc.risk(POWER_LAW, jc.Chain(D, 0.1, 1e-50), 1, 40, 0.1), "lam0"),
        (lambda: jc.risk(POWER_LAW, jc.Chain(D + 1e-7, 0.1), 1, 40, 0.1), "T0 so close"),
        (lambda: jc.risk(POWER_LAW, PAPER, 1, 1e40, 0.1), "T = 1e"),
        (lambda: jc.kappa([1.0, 2.0], 5, 1e-50), "lam = 1e-50"),
        (lambda: jc.kappa([1e-45] * D, D / 2, 0.0), "ridge"),
        (lambda: jc.optimal_lambda(rescaled(ISOTROPIC, 1e-45), PAPER, 0, 40), "ridge"),
        (
            lambda: jc.risk(jc.Problem(10.0 ** -np.arange(0, 99, 9), [1] * 11, 1), PAPER, 1, 9, 0),
            "r",
        ),
    ],
)
def test_what_float32_cannot_hold_is_refused(call, message):
    with pytest.raises(ValueError, match=f"{message}.*float32.*X64"):
        call()


def test_a_ridge_as_good_as_0_or_inf_is_accepted():
    got = jc.risk(POWER_LAW, PAPER, 1, 40, [0, 1e-300, np.inf, 1e300])
    assert got[0] == got[1] < got[2] == got[3]


def test_known_values_inside_a_transformation():
    def shifted(x):
        return x + jc.risk(POWER_LAW, PAPER, 1, 20, 0.1)

    want = float(reference.risk(POWER_LAW, PAPER, 1, 20, 0.1))
    assert jax.jit(shifted)(0.0) == pytest.approx(want)
    assert jax.vmap(shifted)(np.zeros(1))[0] == pytest.approx(want)
    assert jax.value_and_grad(shifted)(0.0)[0] == pytest.approx(want)
