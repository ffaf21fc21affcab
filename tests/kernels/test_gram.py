"""A precomputed Gram matrix gives what its kernel gives."""

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

import jaxcollapse as jc
from jaxcollapse.datasets import from_arrays, from_gram
from jaxcollapse.kernels import RBF, fit, predict, simulate

X = np.random.default_rng(0).normal(size=(40, 6))
K, y = rbf_kernel(X), X[:, 0] + X[:, 1] ** 2
RUN = {"sigma": 0.3, "n": [0, 1], "T": 20, "lam": [0.01, 0.1], "seeds": 2}
CHAIN = jc.Chain(16, 0.2, 0.01)
pytestmark = pytest.mark.filterwarnings("ignore:.*worse than always")


@pytest.mark.slow
def test_a_run_and_its_theory_equal_those_on_the_features(tmp_path):
    expected = simulate(from_arrays(X, y, scaling="none"), RBF(), CHAIN, **RUN)
    found = simulate(*from_gram(K, y), CHAIN, **RUN, out=tmp_path / "run.nc")
    np.testing.assert_allclose(found["risk"], expected["risk"], rtol=1e-9)
    np.testing.assert_allclose(found["theory"], expected["theory"], rtol=1e-3)
    assert np.isfinite(found["theory"]).all()
    assert len(found.attrs["kernel"]) < 200
    with pytest.raises(FileExistsError, match="kernel"):
        simulate(*from_gram(2 * K, y), CHAIN, **RUN, out=tmp_path / "run.nc")


def test_test_rows_follow_scikit_learn(x64):
    data, kernel = from_gram(K[:30, :30], y[:30], K[30:, :30], y[30:], center=False)
    expected = KernelRidge(0.3, kernel="precomputed").fit(K[:30, :30], y[:30]).predict(K[30:, :30])
    model = fit(kernel, data.X, data.y, 0.01)
    np.testing.assert_allclose(predict(model, data.X_test), expected)
    assert np.isnan(predict(model, [[0.5], [-1], [40]])).all()


def test_repeated_examples_give_the_minimum_norm_fit(x64):
    rows = np.r_[np.arange(25), np.arange(5)]
    gram = K[np.ix_(rows, rows)]
    data, kernel = from_gram(gram, y[:30], gram[:1], y[:1], center=False)
    np.testing.assert_allclose(fit(kernel, data.X, data.y).c, np.linalg.pinv(gram, 1e-12) @ y[:30])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((X, y), "square"),
        ((np.triu(K), y), "symmetric"),
        ((1 - K, y), "not distances"),
        ((K, y[:5]), "K has 40 rows"),
        ((K, y, K[:2, :5], y[:2]), "K_test needs 40 columns"),
        ((K, y, K[:2]), "go together"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        from_gram(*arguments)
