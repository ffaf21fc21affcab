import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from jaxcollapse import kernels
from jaxcollapse.estimators.kernel_functions import as_kernel
from jaxcollapse.kernels import RBF, Linear, Polynomial, fit, mean_squared_error, predict
from jaxcollapse.linalg import shifted_gram
from tests.kernels.reference import DIGITS

X, y, NEW = DIGITS.X[:80], DIGITS.y[:80], DIGITS.X_test[:50]
pytestmark = pytest.mark.filterwarnings("ignore:a fit is NaN")
LAMS = np.array([1e-6, 1e-3, 1.0])


def laplacian(x, z):
    return jnp.exp(-0.01 * jnp.abs(x - z).sum())


PAIRS = {
    "rbf": (RBF(0.01), {"kernel": "rbf", "gamma": 0.01}),
    "polynomial": (Polynomial(0.01, 5), {"kernel": "poly", "gamma": 0.01, "degree": 5}),
    "linear": (Linear(), {"kernel": "linear"}),
    "function of rows": (laplacian, {"kernel": "laplacian", "gamma": 0.01}),
}


@pytest.mark.parametrize(("kernel", "options"), PAIRS.values(), ids=PAIRS)
def test_fits_equal_scikit_learn(x64, kernel, options):
    expected = [KernelRidge(alpha=80 * lam, **options).fit(X, y).predict(NEW) for lam in LAMS]
    np.testing.assert_allclose(predict(fit(kernel, X, y, LAMS), NEW).T, expected, atol=1e-8, rtol=0)


def test_default_settings_and_functions_of_matrices_follow_scikit_learn(x64):
    on_matrices = as_kernel(lambda A, B: A @ B.T)
    for kernel, name in (RBF(), "rbf"), (Polynomial(), "poly"), (on_matrices, "linear"):
        np.testing.assert_allclose(kernel(NEW, X), pairwise_kernels(NEW, X, name), atol=1e-12)


def test_test_rows_are_taken_in_blocks(x64):
    targets = np.c_[y, y**2 - X[:, 20]]
    model = fit(RBF(0.01), X, targets, 1e-3)
    rows, truth = DIGITS.X[:1025], DIGITS.y[:1025]  # two blocks that overlap
    expected = KernelRidge(0.08, kernel="rbf", gamma=0.01).fit(X, targets).predict(rows)
    np.testing.assert_allclose(predict(model, rows), expected, atol=1e-10)
    errors = ((expected - truth[:, None]) ** 2).mean(0)
    np.testing.assert_allclose(mean_squared_error(model, rows, truth), errors, rtol=1e-10)
    assert "1025x80x" not in jax.jit(predict).lower(model, rows).as_text()


def test_duplicate_rows_without_a_ridge_give_the_minimum_norm_fit(precision):
    rows, labels = np.r_[X[:60], X[:20]], y + np.sin(np.arange(80))
    c = np.linalg.pinv(rbf_kernel(rows, gamma=0.01), 1e-12) @ labels
    model = fit(RBF(0.01), rows, labels, [0, 1e-300, np.inf])
    tolerance = {"float32": 1e-3, "float64": 1e-9}[precision]
    np.testing.assert_allclose(model.c.T, [c, c, 0 * c], atol=tolerance * abs(c).max())
    assert model.c.dtype == precision


def test_a_linear_kernel_without_a_ridge_is_least_squares(x64):
    collinear = np.c_[X[:, :40], X[:, :24] + X[:, 1:25]]
    expected = collinear @ np.linalg.lstsq(collinear, y)[0]
    found = predict(fit(Linear(), collinear, y, [0, 1e-14, 1]), collinear[:50])
    np.testing.assert_allclose(found[:, :2].T, [expected[:50]] * 2, atol=1e-7)


@given(
    gamma=st.floats(-7, 1).map(lambda x: 10**x),
    lam=st.floats(-12, 0).map(lambda x: 10**x),
    offset=st.sampled_from([0, 1000]),
)
def test_float32_is_right_or_nan(gamma, lam, offset):
    rows, new = (np.float32(part + offset) for part in (X, NEW))
    reference = KernelRidge(80 * lam, kernel="rbf", gamma=gamma)
    expected = reference.fit(np.float64(rows) - offset, y).predict(np.float64(new) - offset)
    found = predict(fit(RBF(gamma), rows, y, [lam, 1e-3, 1.0]), new)
    assert np.isfinite(found[:, 1:]).all()
    assert np.isnan(found[:, 0]).all() or abs(found[:, 0] - expected).max() < 0.01


def test_an_interpolant_that_rounding_decides_is_nan(precision):
    line = np.zeros_like(X)
    line[:, 0] = np.linspace(0, 1, 80)
    c = fit(RBF(1.0), line, y, [0, 1e-3, 1]).c
    assert np.isnan(c[:, 0]).all()
    assert np.isfinite(c[:, 1:]).all()


@pytest.mark.parametrize(
    "route", [shifted_gram.by_cholesky, shifted_gram.by_tridiagonal, shifted_gram.by_eigenvalues]
)
@pytest.mark.parametrize("rows", [1, 9])
def test_every_route_solves_the_system(x64, route, rows):
    gram, b = rbf_kernel(X[:rows], gamma=0.01), X[:rows, 20:22]
    found = jax.jit(route)(shifted_gram.Shifted(gram, rows, np.array([0.1])), b[:, None])
    np.testing.assert_allclose(found[:, 0], np.linalg.solve(gram + 0.1 * np.eye(rows), b))


def test_derivatives_survive_repeated_eigenvalues(x64):
    rows = np.r_[X[:15], X[:5]]

    def risk(point):
        model = fit(RBF(point[0]), rows, y[:20], jnp.array([0, point[1]]))
        return mean_squared_error(model, NEW, DIGITS.y_test[:50]).sum()

    point, both = np.array([0.01, 0.003]), jax.jit(jax.value_and_grad(risk))
    above, below = ([both(point + step) for step in sign * 1e-7 * np.eye(2)] for sign in (1, -1))
    for order, exact in enumerate([both(point)[1], jax.jit(jax.hessian(risk))(point)]):
        slopes = [(a[order] - b[order]) / 2e-7 for a, b in zip(above, below, strict=True)]
        np.testing.assert_allclose(exact, slopes, rtol=1e-5)


def test_traced_bad_input_is_nan(x64):
    c = jax.jit(lambda gamma, lam: fit(RBF(gamma), X, y, lam).c)
    assert np.isnan(c(-0.01, 1.0)).all()
    assert np.isnan(c(0.01, -1e-9)).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: RBF(-1), "gamma"),
        (lambda: Polynomial(degree=2.5), "degree"),
        (lambda: fit(RBF, X, y), "kernel"),
        (lambda: fit("rbf", X, y), "kernel"),
        (lambda: fit(lambda x, z: x - z, X, y), "kernel must"),
        (lambda: fit(lambda x, z: np.exp(np.asarray(x) @ z), X, y), "jax.numpy"),
        (lambda: fit(RBF(), X, y[:5]), "y has 5 rows"),
        (lambda: fit(RBF(), X, y, -1), "lam"),
        (lambda: predict(kernels.Fit(RBF(), X, y), X[:, :3]), "X has 3 columns"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_the_rbf_kernel_has_derivatives_in_its_rows(x64):
    check_grads(jax.jit(lambda A, B: RBF(0.3)(A, B)), (X[:3, 20:24], X[2:6, 20:24]), order=2)
