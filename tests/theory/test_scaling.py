import jax
import numpy as np
import pytest
from scipy.stats import linregress

import jaxcollapse as jc
from jaxcollapse import theory

BETA, R = 2.0, 0.375


def slope_of_risk(T, ell, sigma, b=None, a=0.0):
    """Between two sizes. Zero eigenvalues pad the problem, so that both share one program."""
    full, risks = jc.Problem.power_law(500_000, BETA, R, sigma), []
    for size in T:
        T0 = size**b if b else 10**6
        problem = jc.Problem(full.spectrum * (np.arange(full.d) < T0 / 2), full.w0, sigma)
        chain = jc.Chain(T0, size ** (a / 2))
        risks.append(float(jc.risk(problem, chain, int(bool(b)), size, jc.Schedule(ell))))
    return theory.fit_slope(T, risks).slope


def test_the_exponents_of_figure_2():
    assert theory.ell_crit(BETA, [R, 5]) == pytest.approx([0.8, 0.4])
    assert theory.clean_rate(BETA, R) == pytest.approx(0.6)
    assert theory.ell_star(BETA, R, b=[0.5, 9, 1], a=[0, 0, 2]) == pytest.approx([0.4, 2, 0])
    assert theory.ell_star(BETA, R, b=9, noisy=True) == pytest.approx(0.8)
    assert theory.optimal_rate(BETA, R, b=0.5) == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("T", "ell", "sigma", "b", "a"),
    [
        ([1e8, 1e9], 0.4, 0, 0.5, 0),  # at ℓ*
        ([1e8, 1e9], 0.8, 0, 0.5, 0),  # at ℓ_crit
        ([1e8, 1e9], 1.6, 0, 0.5, 0),  # df2 has reached d
        ([1e5, 1e6], 0.8, 0, 1, 0),
        ([1e5, 1e6], 1.2, 0, 1, 0.6),  # the risk grows
        ([1e5, 1e6], 1.2, 1, None, 0),  # clean and noisy
        ([1e3, 1e4], 2.5, 0, None, 0),  # clean and noiseless: the fast rate
    ],
)
def test_rates_match_the_slopes_of_the_risk(T, ell, sigma, b, a):
    rate = theory.rate(BETA, R, ell, b, a, noisy=sigma > 0)
    assert slope_of_risk(T, ell, sigma, b, a) == pytest.approx(-rate, abs=0.015)


@pytest.mark.parametrize("noisy", [False, True])
def test_ell_star_maximises_the_rate(noisy):
    ells = np.linspace(0, 3, 3001)
    for b, a in (0.5, 0), (1, 0.3), (0.7, 0.1):
        rates = theory.rate(BETA, R, ells, b, a, noisy=noisy)
        assert ells[rates.argmax()] == pytest.approx(theory.ell_star(BETA, R, b, a, noisy=noisy))
        assert rates.max() == pytest.approx(theory.optimal_rate(BETA, R, b, a, noisy=noisy))


def test_fit_slope():
    T = np.geomspace(10, 1e4, 8)
    risk = 3 * T**-0.7 * np.exp(0.05 * np.random.default_rng(0).normal(size=(2, 8)))
    want = linregress(np.log(T), np.log(risk[1]))
    got = theory.fit_slope(T, risk)
    np.testing.assert_allclose(np.array(got)[:, 1], [want.slope, want.intercept, want.stderr])
    weights = np.arange(1.0, 9)
    line, covariance = np.polyfit(np.log(T), np.log(risk[0]), 1, w=weights, cov="unscaled")
    got = theory.fit_slope(T, risk[0], stderr=risk[0] / weights)
    np.testing.assert_allclose(got, [*line, covariance[0, 0] ** 0.5])


def test_bad_exponents_and_curves():
    with pytest.raises(ValueError, match="beta"):
        theory.ell_crit(1.0, R)
    with pytest.raises(ValueError, match="risk"):
        theory.fit_slope([1, 2], [1, 0])
    with pytest.raises(ValueError, match="two different"):
        theory.fit_slope([2, 2], [1, 3])
    assert np.isnan(jax.jit(theory.ell_star)(BETA, -1.0))
