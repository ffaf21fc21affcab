"""The general stage against its equations in 80 digits, and against closed forms."""

import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import jaxcollapse as jc
from jaxcollapse import theory
from jaxcollapse.estimators import Projection
from tests.theory import reference
from tests.theory.reference import ISOTROPIC, POWER_LAW, D

PAPER = jc.Chain(30, 0.2)
RNG = np.random.default_rng(0)
OWN = {
    "near": POWER_LAW.spectrum * RNG.uniform(0.5, 2, D),
    "far": 10.0 ** RNG.uniform(-8, 2, D),
    "cut": np.where(np.arange(D) < 4, POWER_LAW.spectrum, 0),
}
BASE = {"shift": RNG.normal(size=D) / 5, "variance": RNG.random(D) / 20, "noise": 0.5}


def stage(T=20.0, lam=0.01, fraction=0.25, weight=0.6, width=30.0, own="near"):
    numbers = {"T": T, "lam": lam, "fraction": fraction, "weight": weight, "width": width}
    return BASE | {name: float(x) for name, x in numbers.items()} | {"spectrum": OWN[own]}


def keywords(stage):
    return {
        "real_fraction": stage["fraction"],
        "real_weight": stage["weight"],
        "synthetic": jc.Synthetic(*(stage[k] for k in ("spectrum", "shift", "variance", "noise"))),
        "estimator": Projection(stage["width"]),
    }


def risk(first, last, n=2):
    chain = jc.Chain(first["T"], 0.0, first["lam"], **keywords(first))
    return jc.risk(POWER_LAW, chain, n, last["T"], last["lam"], **keywords(last))


stages = st.builds(
    stage,
    T=st.sampled_from([4, 8, D, 24, 10**6]),
    lam=st.sampled_from([0, 1e-14, 1e-6, 0.1, 1e4]),
    weight=st.sampled_from([1e-3, 0.25, 0.9]),
    width=st.sampled_from([3, 8, D, 40, 10**9]),
    own=st.sampled_from(list(OWN)),
)


@pytest.mark.parametrize("double", [False, True])
@given(last=stages)
@example(last=stage(T=8, width=8, lam=1e-14))
@example(last=stage(T=D, width=D, lam=1e-14))
@example(last=stage(T=D, lam=1e-14))
@example(last=stage(T=24, width=D, lam=0))
@example(last=stage(T=24, lam=0, own="cut"))
@example(last=stage(T=8, lam=0, own="far"))
def test_it_matches_high_precision_on_every_threshold(double, last):
    first = stage(T=8, lam=0, width=5)
    with jax.enable_x64(double):
        got = float(risk(first, last))
    want = float(reference.general_risk(POWER_LAW, [first, first, last]))
    if last["lam"] == 0 and want > 1e12:
        assert not np.isfinite(got)
    else:
        assert got == pytest.approx(want, rel=1e-10 if double else 1e-4)


def test_a_ridgeless_fit_diverges_on_either_threshold():
    for T, width in (8, 8), (D, 40), (D, D):
        assert risk(stage(), stage(T=T, width=width, lam=0)) == np.inf
        assert risk(stage(T=T, width=width, lam=0), stage()) == np.inf
    assert risk(stage(), stage(lam=np.inf)) == pytest.approx(POWER_LAW.null_risk)


@pytest.mark.parametrize("lam", [0, 0.01])
def test_rows_of_weight_0_are_as_good_as_absent(lam):
    got = risk(stage(), stage(T=32, lam=lam, weight=1, own="cut"))
    want = reference.general_risk(
        POWER_LAW,
        [
            stage(T=8, lam=lam, fraction=1 - 1e-12)
            | {"weight": 1 - 1e-12}
            | {"spectrum": POWER_LAW.spectrum}
        ],
    )
    assert got == pytest.approx(float(want), rel=1e-5)


def test_published_settings():
    s = 1 / np.arange(1.0, 101)
    w0 = np.full(100, s.sum() ** -0.5)
    shifted = jc.Synthetic(shift_variance=0.5 / (100 * s))
    got = jc.risk(jc.Problem(s, w0, 0.1), PAPER, 0, 200, 0.01, 0.6, synthetic=shifted)
    assert got == pytest.approx(0.142564, abs=1e-6)
    for width, want in (40, 0.43874), (150, 0.12280), (400, 0.11035):
        got = jc.risk(jc.Problem(s, w0, 0.3), PAPER, 0, 150, 1e-3, estimator=Projection(width))
        assert got == pytest.approx(want, abs=1e-5)


@pytest.mark.slow
def test_the_papers_stage_is_a_special_case(x64):
    grid = [[0], [3]], [5, D, 40], [[[1e-9]], [[0.1]]], 0.3
    plain = jc.Chain(20, 0.2, 1e-3, real_fraction=0.4)
    chain = plain.replace(real_weight=0.4, synthetic=jc.Synthetic(POWER_LAW.spectrum))
    got = theory.decompose(POWER_LAW, chain, *grid, estimator=Projection(1e20))
    want = theory.decompose(POWER_LAW, plain, *grid)
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("T", "lam", "width"), [(20, 0.01, 9), (8, 0, 30), (20, 0, 7)])
def test_the_gradient_in_every_setting(x64, T, lam, width):
    point = stage(T=T, lam=lam, width=width)
    got = _gradient(point)
    for name, value in point.items():
        step = 1e-11 * np.linspace(1, 2, np.size(value)).reshape(np.shape(value))
        moved = point | {name: value + step}
        step = moved[name] - value
        ends = [reference.general_risk(POWER_LAW, [x] * 3) for x in (point, moved)]
        want = float(ends[1] - ends[0])
        assert np.sum(got[name] * step) == pytest.approx(want, rel=1e-5, abs=1e-22), name


_gradient = jax.jit(jax.grad(lambda x: risk(x, x)))


@pytest.mark.slow
def test_the_slope_in_a_weight_of_0(x64):
    point = stage(weight=0)
    ends = [reference.general_risk(POWER_LAW, [point | {"weight": x}] * 3) for x in (1e-12, 2e-12)]
    assert _gradient(point)["weight"] == pytest.approx(float(ends[1] - ends[0]) * 1e12, rel=1e-6)
    assert np.isnan(_gradient(point | {"lam": 0.0})["weight"])  # the ridgeless risk jumps there


@pytest.mark.slow
def test_the_best_ridge_of_a_general_stage():
    options = keywords(stage(width=8))
    best = jc.optimal_lambda(POWER_LAW, PAPER, 1, [8, 100], **options)
    scan = jc.risk(POWER_LAW, PAPER, 1, [8, 100], np.geomspace(1e-6, 10, 999)[:, None], **options)
    assert best.converged.all()
    np.testing.assert_allclose(best.risk, scan.min(0), rtol=1e-4)


def test_a_verifier_holds_least_squares_near_its_own_weights(x64):
    """Close to the verifier, each generation shrinks the distance to it by ρ."""
    passing, rho = 0.6826894921370859, 0.2911250947727932  # of a normal law, within ±1
    chain = jc.Chain(10**7, 1.0, verifier=jc.Verifier(threshold=1.0, bias=0.2))
    biased = theory.generator_risk(ISOTROPIC, chain, 40)
    settled = theory.generator_risk(ISOTROPIC, chain.replace(verifier=jc.Verifier(1.0)), 40)
    assert settled == pytest.approx(rho * D / (passing * 10**7 * (1 - rho**2)), rel=1e-5)
    assert biased == pytest.approx(0.2**2 + float(settled), rel=1e-9)


@pytest.mark.parametrize(
    ("chain", "options"),
    [
        (jc.Chain(30, 0.2, shared_design=True), {"estimator": Projection(5)}),
        (jc.Accumulate(30, 0.2, synthetic=jc.Synthetic(shift=0.1)), {}),
        (jc.Accumulate(30, 0.2, shared_design=True, subsample=20), {}),
        (jc.Distil(30, 0.2, 0.5, verifier=jc.Verifier(1.0)), {}),
        (jc.Blend(30, 0.2, 0.5, verifier=jc.Verifier(1.0)), {}),
        (PAPER, {"verifier": jc.Verifier(1.0), "real_fraction": 0.5}),
        (PAPER, {"verifier": jc.Verifier(1.0), "estimator": Projection(5)}),
        (PAPER, {"estimator": type("Mine", (Projection,), {})(5)}),
    ],
)
def test_other_combinations_have_no_theory(chain, options):
    with pytest.raises(jc.NoTheoryError):
        jc.risk(POWER_LAW, chain, 2, 40, 0.1, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"real_weight": 0.5}, "no real row"),
        ({"synthetic": jc.Synthetic(spectrum=[1, 2])}, "synthetic.spectrum has 2"),
        ({"synthetic": jc.Synthetic(shift=1e30)}, "shift.*float32"),
        ({"real_fraction": 1 - 1e-9}, "close to 1.*float32"),
        ({"verifier": jc.Verifier(1e-4)}, "keeps nothing"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jc.risk(POWER_LAW, PAPER, 2, 40, 0.1, **options)


@pytest.mark.slow
def test_every_setting_may_be_traced_and_bad_values_are_nan():
    def verified(x):
        verifier = jc.Verifier(x[0], x[1], 0.1)
        chain = jc.Chain(60, 0.3, 0.01, real_fraction=x[2], verifier=verifier)
        return jc.risk(POWER_LAW, chain, 2, 40, 0.01, 0.5, real_weight=x[3])

    points = np.array([[1, 0.1, 0, 0.3], [-1, 0.1, 0, 0.3], [1, 0.1, 0.2, 0.3], [1, 0.1, 0, 1.5]])
    got = jax.jit(jax.vmap(verified))(points)
    np.testing.assert_allclose(got, [verified(points[0]), np.nan, np.nan, np.nan], rtol=1e-5)
