"""Theory and sampling share no code, so each tests the other."""

import numpy as np
import pytest

import jaxcollapse as jc

FIGURE_1 = jc.Problem.isotropic(300, sigma=0.1)
FIGURE_2 = jc.Problem.power_law(300, beta=2.0, r=0.375, sigma=1.0)


def assert_close(result, tolerance):
    allowed = tolerance * result.theory + 3.5 * result.risk_stderr
    assert (abs(result.risk_mean - result.theory) <= allowed).all()


def test_figure_1():
    lam = [1e-3, 0.1, 1.0]
    result = jc.simulate(FIGURE_1, jc.Chain(600, 0.2), [0, 1, 5], [100, 1000, 10**6], lam, 2000)
    assert (result.risk_stderr < 0.004 * result.risk_mean).all()
    assert_close(result, 0.01)


def test_figure_2():
    lam = jc.Schedule([0.4, 0.8, 1.2])
    result = jc.simulate(FIGURE_2, jc.Chain(600, 1.0), [0, 1, 5], [1000, 10**4, 10**6], lam, 64)
    assert_close(result, 0.01)


def test_the_gap_shrinks_as_d_grows():
    def gap(d):
        problem, chain = jc.Problem.isotropic(d, 0.1), jc.Chain(2 * d, 0.2)
        result = jc.simulate(problem, chain, [0, 1, 5], [d, 2 * d, 4 * d], [1e-3, 0.1, 1.0], 2000)
        cell = result.sel(n=5, T=2 * d, lam=1e-3)
        return float(cell.risk_mean / cell.theory - 1), float(cell.risk_stderr / cell.theory)

    (small, small_error), (large, large_error) = gap(10), gap(300)
    assert abs(large) + 3 * large_error < (small - 3 * small_error) / 4


WORKFLOWS = {
    "real rows": lambda lam0: jc.Chain(600, 0.5, real_fraction=0.3),
    "self-distillation": lambda lam0: jc.Chain(200, 0.0, lam0, shared_design=True),
    "blend": lambda lam0: jc.Blend(600, 0.5, weight=0.4),
    "shared pool": lambda lam0: jc.Accumulate(600, 0.5, shared_design=True),
    "subsampled pool": lambda lam0: jc.Accumulate(200, 0.5, lam0, subsample=300),
}


@pytest.mark.parametrize("name", WORKFLOWS)
@pytest.mark.parametrize(("problem", "lam0"), [(FIGURE_1, 0.2), (FIGURE_2, 1e-4)], ids=["1", "2"])
def test_each_workflow(problem, lam0, name):
    problem = jc.Problem(problem.spectrum, problem.w0, 0.1)
    result = jc.simulate(problem, WORKFLOWS[name](lam0), 3, 2000, lam0 / 100, 32, real_fraction=0.2)
    assert np.all(result.risk_stderr < 0.04 * result.risk_mean)
    assert_close(result, 0.02)
