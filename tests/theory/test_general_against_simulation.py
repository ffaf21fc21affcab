"""The general stage, distillation and verifiers, simulated at d = 300 over several generations."""

import numpy as np
import pytest

import jaxcollapse as jc
from jaxcollapse.estimators import Projection

D = 300
PROBLEMS = {
    "isotropic": (jc.Problem.isotropic(D, 0.3), 0.05),
    "power law": (jc.Problem.power_law(D, 1.0, 0.5, 0.3), 1e-3),
}


def shifted(problem, lam0):
    rng, s = np.random.default_rng(0), problem.spectrum
    spectrum, shift = s * rng.uniform(0.2, 3, D), rng.normal(size=D) / np.sqrt(20 * D * s)
    synthetic = jc.Synthetic(spectrum, shift, 0.05 / (D * s), noise=0.4)
    stage = {"real_fraction": 0.25, "real_weight": 0.4, "synthetic": synthetic}
    return jc.Chain(400, 0.0, lam0, **stage), stage


def weak_to_strong(problem, lam0):
    return jc.Chain(500, 0.2, 0.0, estimator=Projection(200)), {"estimator": Projection(600)}


def distilled(problem, lam0):
    return jc.Distil(250, 0.5, [0, -2.0, 1.5, -0.5], 4 * lam0), {}


def verified(problem, lam0):
    verifier = jc.Verifier(threshold=0.6, bias=0.2, noise=0.2)
    return jc.Chain(600, 0.5, lam0, verifier=verifier), {"verifier": verifier}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("setting", [shifted, weak_to_strong, distilled, verified])
def test_theory_is_within_two_percent(x64, setting, name):
    problem, lam0 = PROBLEMS[name]
    chain, stage = setting(problem, lam0)
    n, lam = [0, 1, 2, 4], lam0 / 2
    result = jc.simulate(problem, chain, n, 600, lam, seeds=40, **stage).squeeze()
    predicted = np.asarray(jc.risk(problem, chain, n, 600, lam, **stage))
    assert (result.risk_stderr < 0.035 * predicted).all()
    assert (abs(result.risk_mean - predicted) < 0.02 * predicted + 3 * result.risk_stderr).all()


@pytest.mark.parametrize(("T0", "lam0"), [(200, 0.01), (70, 0.0)])
def test_a_biased_verifier_against_the_literal_process(T0, lam0):
    """About half of the rows pass, so the second chain fits fewer rows than it has modes."""
    problem, rng = jc.Problem.power_law(60, 1.0, 0.5, 0.3), np.random.default_rng(0)
    s, w0, bias = problem.spectrum, problem.w0, rng.normal(size=60) / 10
    risks = np.empty((200, 3))
    for seed in range(len(risks)):
        w = w0
        for m in range(3):
            X = rng.normal(size=(T0, 60)) * np.sqrt(s)
            y = X @ w + 0.4 * rng.normal(size=T0)
            kept = abs(y - X @ (w0 + bias) - 0.1 * rng.normal(size=T0)) <= 0.35
            X, y = X[kept], y[kept]
            w = X.T @ np.linalg.solve(X @ X.T + lam0 * len(y) * np.eye(len(y)), y)
            risks[seed, m] = s @ (w - w0) ** 2
    chain = jc.Chain(T0, 0.4, lam0, verifier=jc.Verifier(0.35, bias, 0.1))
    got = np.asarray(jc.theory.generator_risk(problem, chain, [1, 2, 3]))
    assert (abs(risks.mean(0) - got) < 0.03 * got + 3 * risks.std(0) / np.sqrt(len(risks))).all()
