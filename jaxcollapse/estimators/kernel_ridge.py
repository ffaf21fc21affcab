"""Kernel ridge regression: equation (5) through the representer theorem, c = (G + λT I)⁻¹ Y."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..core import checks
from ..core.numerics import Values, cast, matmul, poison, working_dtype
from ..linalg import explicit_features, shifted_gram
from .kernel_functions import Kernel, Rows, as_kernel

BLOCK = 1024  # test rows whose kernel values exist at one time


class Fit(eqx.Module):
    """f(x) = Σ_i K(x, X_i) c_i. After its rows, ``c`` has the axes of ``lam``, then of targets.

    Attributes:
        weights: the same function as Φ(x)·weights, if the kernel has explicit ``features``.
            Predictions then use it, because the sum over rows cancels on badly scaled columns.
    """

    kernel: Kernel
    X: Rows
    c: Float[Array, "rows ..."]
    weights: Float[Array, "features ..."] | None = None


def fit(kernel: Any, X: Any, y: Any, lam: Any = 0.0) -> Fit:
    """Fit one target, or a column each of several, for every ``lam`` from one decomposition.

    This is scikit-learn's ``KernelRidge`` with ``alpha = lam * len(X)``, and the minimum-norm fit
    at ``lam = 0``. A fit that rounding would decide is NaN: raise ``lam``, standardise the
    columns, or use float64.

    >>> model = fit(lambda x, z: x @ z, [[1.0], [2.0]], [3.0, 6.0], lam=2.5)
    >>> round(float(predict(model, [[4.0]])[0]), 3)
    6.0
    """
    X, y = checks.finite("X", X, (2,)), checks.finite("y", y, (1, 2))
    if len(y) != len(X):
        raise ValueError(f"y has {len(y)} rows, but X has {len(X)}")
    inputs = as_kernel(kernel), X, y, checks.penalty("lam", lam)
    kernel, X, y, lam = cast(inputs, working_dtype(X, y))
    return fit_live(kernel, X, y, lam, jnp.ones(len(X), bool))


def predict(model: Fit, X: Any) -> Float[Array, "rows ..."]:
    """A fit's values at new rows, a block of them at a time."""
    return _predict(model, _like(model, checks.finite("X", X, (2,))))


def mean_squared_error(model: Fit, X: Any, y: Any) -> Float[Array, "..."]:
    """The risk of each of a fit's columns on these rows, a block of them at a time."""
    X, y = checks.labelled_rows(X, y)
    return blocked_error(model, _like(model, X), jnp.asarray(y, model.c.dtype))


def _like(model: Fit, X: Values) -> Rows:
    checks.instance("model", model, Fit)
    if X.shape[1] != model.X.shape[1]:
        raise ValueError(f"X has {X.shape[1]} columns, but the fit had {model.X.shape[1]}")
    return jnp.asarray(X, model.c.dtype)


@jax.jit
def fit_live(kernel: Kernel, X: Rows, y: Array, lam: Array, live: Bool[Array, " rows"]) -> Fit:
    """``fit`` on the live rows of inputs that are already checked; ``c`` is 0 on the others."""
    return _fit(kernel, X, y, lam, live, kernel.features(X))


@jax.jit
def coefficients(
    kernel: Kernel, X: Rows, y: Array, lam: Array, live: Bool[Array, " rows"]
) -> Float[Array, "rows ..."]:
    """The ``c`` of a fit from the Gram matrix alone."""
    return _fit(kernel, X, y, lam, live, None).c


def _fit(kernel: Kernel, X: Rows, y: Array, lam: Array, live: Array, features: Rows | None) -> Fit:
    gram = jnp.where(live[:, None] & live, kernel(X, X), 0)
    rank = _rank_bound(kernel, jax.lax.stop_gradient(X), live)
    shifts = lam.ravel() * live.sum(dtype=X.dtype)
    infinite = jnp.isposinf(shifts)  # the fit is then zero, so any harmless shift will do
    harmless = jax.lax.stop_gradient(jnp.abs(gram).trace()) + 1
    system = shifted_gram.Shifted(gram, rank, jnp.where(infinite, harmless, shifts))
    labels = jnp.where(live[:, None], y.reshape(len(X), -1), 0)
    labels = jnp.broadcast_to(labels[:, None], (len(X), len(shifts), labels.shape[1]))
    valid = checks.penalty.holds(lam.reshape(-1, 1)) & kernel.valid()

    def finished(columns: Array) -> Array:
        columns = poison(jnp.where(infinite[:, None], 0, columns), valid)
        return columns.reshape(len(columns), *lam.shape, *y.shape[1:])

    if features is None:
        weights, c = None, shifted_gram.solve(system, labels)
    else:
        weights, c = explicit_features.solve(jnp.where(live[:, None], features, 0), system, labels)
        weights = finished(weights)
    return Fit(kernel, X, finished(jnp.where(live[:, None, None], c, 0)), weights)


def _rank_bound(kernel: Kernel, X: Rows, live: Array) -> Array:
    """The number of distinct live rows, or the kernel's dimension if that is less."""
    words = jax.lax.bitcast_convert_type(jnp.where(X == 0, 0, X), jnp.uint32).reshape(len(X), -1)
    words = (words ^ (words >> 15)) * jnp.uint32(0x9E3779B1)  # spread the bits of round numbers
    words ^= words >> 16
    odd = np.random.default_rng(0).integers(2**32, size=(2, words.shape[1]), dtype=np.uint32) | 1
    first, second = ((words * weights).sum(1, dtype=jnp.uint32) for weights in odd)  # a 64-bit hash
    repeats = jnp.tril((first[:, None] == first) & (second[:, None] == second) & live, -1).any(1)
    features = ((X != 0) & live[:, None]).any(0).sum(dtype=X.dtype)
    bound = jnp.minimum((live & ~repeats).sum(dtype=X.dtype), kernel.dimension(features))
    return jax.lax.stop_gradient(bound)


def values(model: Fit, X: Rows) -> Float[Array, "rows ..."]:
    """``predict`` on inputs that are already checked, all rows at once."""
    if model.weights is not None and (features := model.kernel.features(X)) is not None:
        basis, amounts = features, model.weights
    else:
        basis, amounts = model.kernel(X, model.X), model.c
    return matmul(basis, amounts.reshape(len(amounts), -1)).reshape(len(X), *amounts.shape[1:])


def _blocks(rows: int) -> tuple[int, Array]:
    """The size of equal blocks, and where each starts. The last may overlap the one before."""
    count = math.ceil(rows / BLOCK)
    size = math.ceil(rows / count)
    return size, jnp.arange(count, dtype=jnp.int32) * size


@jax.jit
def _predict(model: Fit, X: Rows) -> Array:
    size, starts = _blocks(len(X))

    def write(out: Array, start: Array) -> tuple[Array, None]:
        block = jax.checkpoint(values)(model, jax.lax.dynamic_slice_in_dim(X, start, size))
        return jax.lax.dynamic_update_slice_in_dim(out, block, start, 0), None

    return jax.lax.scan(write, jnp.zeros((len(X), *model.c.shape[1:]), X.dtype), starts)[0]


@jax.jit
def blocked_error(model: Fit, X: Rows, y: Array) -> Array:
    """``mean_squared_error`` of inputs that are already checked."""
    size, starts = _blocks(len(X))

    @jax.checkpoint
    def squares(start: Array) -> Array:
        rows, targets = (jax.lax.dynamic_slice_in_dim(part, start, size) for part in (X, y))
        new = jnp.arange(size) >= start + size - len(X)
        errors = values(model, rows).reshape(size, -1) - targets[:, None]
        return jnp.where(new[:, None], errors**2, 0).sum(0)

    return jax.lax.map(squares, starts).sum(0).reshape(model.c.shape[1:]) / len(X)
