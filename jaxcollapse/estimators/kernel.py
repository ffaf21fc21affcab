"""Kernel ridge regression as the estimator of a stage."""

from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..core import Design, Estimator
from ..core.declarations import declaration
from ..core.numerics import Values, matmul
from .kernel_functions import RBF, Kernel, as_kernel
from .kernel_ridge import coefficients

Expansion = tuple[Float[Array, "rows features"], Float[Array, "rows ..."]]


class KernelRidge(Estimator):
    """f(x) = Σ_i K(x, X_i) c_i, with c = (G + λT I)⁻¹ y. One decomposition serves every λ.

    Args:
        kernel: ``RBF()``, the default, ``Polynomial()``, ``Linear()``, or any JAX function.
    """

    kernel: Kernel

    least_squares: ClassVar[bool] = True
    default_lam: ClassVar[float] = 1e-3  # with none, rounding decides a smooth kernel's fit
    nan_cause: ClassVar[str] = (
        "the kernel overflowed, or a ridge is lost in rounding: raise lam and lam0"
    )

    def __init__(self, kernel: Kernel | Callable[[Array, Array], Array] | None = None) -> None:
        self.kernel = as_kernel(RBF(None) if kernel is None else kernel)

    @declaration
    def as_kernel(self) -> Kernel:
        return self.kernel

    def fit(self, key: PRNGKeyArray, design: Design, labels: Array, lam: Array) -> Expansion:
        if design.weight is None:
            return design.X, coefficients(self.kernel, design.X, labels, lam, design.live)
        root = jnp.sqrt(design.weight)
        rows = jnp.column_stack([design.X, root])
        c = coefficients(_Weighted(self.kernel), rows, (root * labels.T).T, lam, design.live)
        return design.X, (root * c.T).T

    def predict(self, model: Expansion, X: Array) -> Array:
        rows, c = model
        return matmul(self.kernel(X, rows), c.reshape(len(c), -1)).reshape(len(X), *c.shape[1:])

    def fit_path(self, key: PRNGKeyArray, design: Design, labels: Array, lams: Array) -> Expansion:
        rows, c = self.fit(key, design, labels.T, lams)
        return rows, c.swapaxes(1, 2)

    def predict_path(self, path: Expansion, X: Array) -> Float[Array, "rows m lam"]:
        return self.predict(path, X)

    def valid(self) -> Values:
        return self.kernel.valid()


class _Weighted(Kernel):
    """a b K(x, z) on the rows (x, a) and (z, b): a weighted fit is a plain one with this kernel."""

    kernel: Kernel

    def __call__(self, X: Array, Z: Array) -> Array:
        return X[:, -1:] * self.kernel(X[:, :-1], Z[:, :-1]) * Z[:, -1]

    def dimension(self, features: Array) -> Values:
        return self.kernel.dimension(features - 1)
