"""No finite number stands where the samples or the theory cannot support one."""

import numpy as np
import pytest

import jaxcollapse as jc
from jaxcollapse.driver.experiment import Options
from jaxcollapse.driver.results.grid import Grid
from jaxcollapse.driver.simulation import experiment, job_of

pytestmark = pytest.mark.usefixtures("quick_compiler")

PROBLEM = jc.Problem.isotropic(30, 0.1)


def test_a_ridge_that_no_seed_has_met_gives_no_error_bar():
    result = jc.simulate(PROBLEM, jc.Chain(30, 0.2, 1e-10), [0, 1], [30, 100], [1e-10, 0.1])
    expected = [[[True, False], [False, False]], [[True, True], [True, True]]]
    assert np.isinf(result["risk_stderr"]).values.tolist() == expected
    assert np.isfinite(result["risk_mean"]).all()


def test_the_theory_is_infinite_where_the_mean_is():
    result = jc.simulate(PROBLEM, jc.Chain(60, 0.2), 0, range(27, 34), 0.0, seeds=4)
    for name in "risk_mean", "theory":
        assert result["T"][np.isinf(result[name]).squeeze()].values.tolist() == [29, 30, 31]


@pytest.mark.parametrize(("df", "predicted"), [(2.1, False), (4, False), (8, True)])
def test_features_need_a_fourth_moment_for_a_theory(df, predicted):
    grid = Grid.of(0, range(27, 34), 0.0)
    job = job_of(PROBLEM, jc.Chain(60, 0.2), grid, Options(1, 0), features=jc.StudentT(df))
    assert (experiment(PROBLEM, job, grid).theory() is not None) == predicted


def coverage(job, seeds=100, runs=200):
    """Of the cells with a finite bar at this many seeds: how often three of them reach the mean."""
    finite = np.isfinite(jc.simulate(*job, seeds=seeds, theory=False)["risk_stderr"].values)
    risk = jc.simulate(*job, seeds=seeds * runs, key=1, theory=False)["risk"].values[:, finite]
    groups = risk.reshape(runs, seeds, -1)
    reach = 3 * groups.std(axis=1, ddof=1) / seeds**0.5
    return (abs(groups.mean(axis=1) - risk.mean(axis=0)) <= reach).mean(axis=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "problem", [jc.Problem.isotropic(12, 0.3), jc.Problem.power_law(12, 2, 0.4, 0.3)]
)
def test_finite_error_bars_cover_the_truth_near_T_equal_d(problem):
    job = problem, jc.Chain(60, 0.2), 0, range(7, 18), np.logspace(-9, -1, 9)
    covered = coverage(job)
    assert len(covered) > 50
    assert covered.min() > 0.85 and np.median(covered) > 0.95


@pytest.mark.slow
def test_finite_error_bars_cover_the_truth_near_T0_equal_d():
    problem = jc.Problem.isotropic(12, 0.3)
    chains = [
        jc.Chain(T0, 0.2, lam0) for T0 in (8, 10, 12, 13, 15, 16) for lam0 in (1e-8, 1e-4, 1e-2)
    ]
    covered = np.concatenate([coverage((problem, chain, [1, 3], 100, 1e-3)) for chain in chains])
    assert len(covered) > 16
    assert covered.min() > 0.85 and np.median(covered) > 0.95
