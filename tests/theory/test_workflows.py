"""The remedies: their closed forms, the routes against each other, and the literal process."""

import jax
import numpy as np
import pytest
from scipy.integrate import quad

import jaxcollapse as jc
from jaxcollapse import theory
from tests import literal
from tests.theory import reference
from tests.theory.reference import ISOTROPIC, POWER_LAW, D

pytestmark = pytest.mark.usefixtures("x64")
N = np.array([1, 2, 1000])
UNIT = 0.3**2 * D / (30 - D)  # one generation's risk at T0 = 30


def test_replacing_grows_linearly_where_accumulating_levels_off():
    replaced = theory.generator_risk(POWER_LAW, jc.Chain(30, 0.3), N)
    pooled = theory.generator_risk(POWER_LAW, jc.Accumulate(30, 0.3, shared_design=True), N)
    fresh = theory.generator_risk(POWER_LAW, jc.Accumulate(30, 0.3), N)
    np.testing.assert_allclose(replaced, UNIT * N)
    np.testing.assert_allclose(pooled, UNIT * np.array([1, 1.25, np.pi**2 / 6 - 1e-3]), rtol=1e-6)
    i = np.arange(1, 1001)
    np.testing.assert_allclose(fresh, np.cumsum(0.3**2 * D / (i * (30 * i - D)))[N - 1])


def test_a_blend_levels_off():
    got = theory.generator_risk(POWER_LAW, jc.Blend(30, 0.3, weight=0.4), N)[-1]
    assert got == pytest.approx(UNIT * (0.4**2 + 0.6**2) / (0.4 * 1.6))


def test_the_signal_decays_exponentially_unless_the_design_is_shared():
    fresh = theory.generator_risk(ISOTROPIC, jc.Chain(9, 0.0), N)
    shared = theory.generator_risk(ISOTROPIC, jc.Chain(9, 0.0, shared_design=True), N)
    np.testing.assert_allclose(fresh, 1 - 0.75**N)
    np.testing.assert_allclose(shared, 0.25)


def test_a_fixed_synthetic_share_is_a_floor():
    got = jc.risk(POWER_LAW, jc.Chain(30, 0.3), 5, [1e9, 1e12, 1e12], 0.0, [0.9, 0.9, 1.0])
    np.testing.assert_allclose(got, [0.1**2 * 5 * UNIT] * 2 + [0.3**2 * D / 1e12], rtol=1e-5)


@pytest.mark.parametrize(("T0", "lam0"), [(30, 1e-3), (6, 0.2), (D, 1e-2), (30, 0.0)])
def test_self_distillation_matches_marchenko_pastur(T0, lam0):
    phi = D / T0
    low, high = (1 - np.sqrt(phi)) ** 2, (1 + np.sqrt(phi)) ** 2

    def integrand(x, n):
        A = x / (x + lam0)
        error = (1 - A**n) ** 2 + 0.1**2 * phi / x * (A ** (2 * np.arange(1, n + 1))).sum()
        return error * np.sqrt((high - x) * (x - low)) / (2 * np.pi * phi * x)

    want = [quad(integrand, low, high, args=(n,))[0] + max(0, 1 - 1 / phi) for n in N]
    got = theory.generator_risk(ISOTROPIC, jc.Chain(T0, 0.1, lam0, shared_design=True), N)
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize(
    "workflow",
    [
        jc.Chain(7, 0.3, 1e-4, shared_design=True),
        jc.Accumulate(14, 0.3, 1e-2, shared_design=True),
        jc.Accumulate(4, 0.3),
    ],
    ids=["chain", "shared pool", "fresh pool"],
)
def test_the_route_with_memory_agrees_with_the_others(workflow):
    """A constant schedule, or a subsample that takes every row, forces that route."""
    change = {"lam0": np.full(6, workflow.lam0)} if workflow.shared_design else {"subsample": 99}
    for seed, decades in (0, 2), (1, 20):
        problem = reference.awkward_problem(seed, decades)
        want = theory.generator_risk(problem, workflow, [0, 1, 6])
        got = theory.generator_risk(problem, workflow.replace(**change), [0, 1, 6])
        np.testing.assert_allclose(got, want, rtol=1e-9)


def test_a_pool_near_d_rows_diverges_or_is_nan():
    def risks(T0, lam0):
        return theory.generator_risk(ISOTROPIC, jc.Accumulate(T0, 0.3, lam0, subsample=99), n)

    n = [0, 1, 6]
    assert risks(D // 2, 0.0)[1] < np.inf == risks(D // 2, 0.0)[2]
    assert np.isnan(risks(D, 1e-30)[2])  # rounding would decide the value


def test_shared_real_rows_match_the_literal_process():
    problem = jc.Problem.power_law(40, 1.0, 0.5, 0.3)
    settings = {"T0": 10, "sigma0": 0.2, "lam0": 0.01, "real_fraction": 0.4, "shared_design": True}
    got = jc.risk(problem, jc.Chain(**settings), 4, 60, 0.01)
    samples = literal.risks(problem, "Chain", settings, [4], [60], [0.01], 500)
    assert abs(samples.mean() - got) < 0.02 * got + 3 * samples.std() / np.sqrt(500)
    independent = jc.Chain(**settings | {"shared_design": False})
    assert abs(reference.risk(problem, independent, 4, 60, 0.01) / float(got) - 1) > 0.08


def test_a_subclass_never_gets_another_workflows_number():
    class Mine(jc.Chain):
        pass

    for function in jc.risk, jc.optimal_lambda, theory.decompose, theory.ridgeless_risk:
        with pytest.raises(jc.NoTheoryError, match=r"Mine.*simulate"):
            function(ISOTROPIC, Mine(30, 0.1), 1, 20, *[0.1] * (function != theory.ridgeless_risk))
    assert issubclass(jc.NoTheoryError, NotImplementedError)
    assert issubclass(jc.NoTheoryError, ValueError)


def test_past_the_reach_of_the_route_with_memory():
    with pytest.raises(jc.NoTheoryError, match=r"beyond n = 128.*simulate"):
        jc.risk(ISOTROPIC, jc.Accumulate(30, 0.3, subsample=30), 129, 20, 0.1)
    traced = jax.jit(lambda x: theory.generator_risk(ISOTROPIC, jc.Accumulate(30, 0.3, x), 129))
    assert UNIT < traced(0.0) < UNIT * np.pi**2 / 6
    assert np.isnan(traced(0.1))


def test_the_exact_ridgeless_risk():
    problem, chain = reference.awkward_problem(0, 3), jc.Chain(14, 0.5)  # of rank 10
    got = theory.ridgeless_risk(problem, chain, N, 12)
    np.testing.assert_allclose(got, 0.3**2 * 10 / 1 + N * 0.5**2 * 10 / 3)
    with pytest.raises(ValueError, match=r"T must be at least d \+ 2 = 12"):
        theory.ridgeless_risk(problem, chain, 1, 11)
    with pytest.raises(jc.NoTheoryError, match="lam0"):
        theory.ridgeless_risk(problem, chain.replace(lam0=0.1), 1, 20)


def test_falling_behind_the_null_predictor():
    want = np.floor((1 - 0.3**2 * D / (100 - D)) / UNIT) + 1  # equation (7)
    for lam0 in 0.0, 1e-12:  # in closed form, then by search
        assert theory.null_crossing(ISOTROPIC, jc.Chain(30, 0.3, lam0), 100) == want
        assert theory.null_crossing(ISOTROPIC, jc.Chain(30, 0.3, lam0), D) == 0
    assert theory.null_crossing(ISOTROPIC, jc.Chain(30, 0.3, real_fraction=0.5), 100) == np.inf
    assert np.isnan(theory.null_crossing(ISOTROPIC, jc.Chain(30, 0.01, 1e-12), 100))


@pytest.mark.parametrize(("xi", "lam0"), [(0.5, 0.1), (-3.0, 0.01), (2.0, 2.0)])
def test_distillation_matches_marchenko_pastur(xi, lam0):
    phi, weights = D / 30, xi * np.array([9, 1, -0.5, 1, 0.3, 1])
    low, high = (1 - np.sqrt(phi)) ** 2, (1 + np.sqrt(phi)) ** 2

    def integrand(x, n):
        A = fit = x / (x + lam0)
        for weight in weights[1:n]:
            fit = A * (1 - weight + weight * fit)
        error = (1 - fit) ** 2 + 0.3**2 * phi / x * fit**2
        return error * np.sqrt((high - x) * (x - low)) / (2 * np.pi * phi * x)

    want = [0] + [quad(integrand, low, high, args=(n,))[0] for n in (2, 6)]
    for ridge in lam0, [lam0] * 6:  # by filters, then with memory
        got = theory.generator_risk(ISOTROPIC, jc.Distil(30, 0.3, weights, ridge), [0, 2, 6])
        np.testing.assert_allclose(got, want, rtol=1e-6)


def test_distillation_is_nan_where_rounding_would_decide():
    chain = jc.Distil(30, 0.3, np.full(6, 100.0), 100.0)
    assert np.isfinite(theory.generator_risk(ISOTROPIC, chain, [0, 2, 6])).tolist() == [1, 1, 0]
