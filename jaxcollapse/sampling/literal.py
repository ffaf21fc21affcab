"""Section 3 word for word, as pure functions to recombine. Weights are in the basis of Σ."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..core import Design, Features, Gaussian, Learner, checks
from ..core.features import as_features
from ..core.numerics import Values, cast, matmul, poison, safe_sqrt, working_dtype
from ..core.variates import normal, white_rows
from ..linalg import System, errors, lapack
from ..sources import Problem
from .exact.designs import triangulate


def draw_data(
    key: Any, problem: Problem, T: int, teacher: Any = None, features: Features | str = "gaussian"
) -> tuple[Float[Array, "T d"], Float[Array, " T"]]:
    """``T`` rows and their labels, equation (2). A ``teacher`` takes the place of w0."""
    checks.instance("problem", problem, Problem)
    teacher = problem.w0 if teacher is None else _weights("teacher", teacher, problem, (1,))
    dtype = working_dtype(problem.spectrum, teacher)
    problem, (rows, noise) = cast(problem, dtype), jax.random.split(checks.random_key(key))
    X = RowLearner(problem, as_features(features)).draw(rows, checks.integer("T", T)).X
    y = matmul(X, jnp.asarray(teacher, dtype)) + problem.sigma * normal(noise, len(X), dtype)
    return poison(X, problem.valid()), poison(y, problem.valid())


def ridge(X: Any, y: Any, lam: Any) -> Float[Array, "*lam d"]:
    """Equation (5): (XᵀX / T + λ)⁻¹ Xᵀ y / T, and the minimum-norm fit at λ = 0.

    ``X`` may have any shape and rank, and columns of any scale. ``lam`` may be an array.
    """
    X, y = checks.finite("X", X, (2,)), checks.finite("y", y, (1,))
    dtype = working_dtype(X, y)
    if len(y) != len(X):
        raise ValueError(f"y has {len(y)} entries, but X has {len(X)} rows")
    X, y, lam = cast((X, y, checks.penalty("lam", lam)), dtype)
    return _ridge(X, y, lam, jnp.asarray(len(X), dtype))


def excess_risk(problem: Problem, w: Any) -> Float[Array, "..."]:
    """Equation (3) for given weights: ‖w - w0‖²_Σ, over the last axis of ``w``."""
    checks.instance("problem", problem, Problem)
    difference = _weights("w", w, problem, None) - problem.w0
    return poison(jnp.asarray(problem.spectrum * difference**2).sum(axis=-1), problem.valid())


def _weights(name: str, w: Any, problem: Problem, ndim: tuple[int, ...] | None) -> Values:
    w = checks.finite(name, w, ndim)
    if w.shape[-1:] != (problem.d,):
        raise ValueError(f"{name} must have d = {problem.d} entries, but has shape {w.shape}")
    return w


@jax.jit
def _ridge(X: Array, y: Array, lam: Array, T: Array) -> Array:
    """Write X as columns of one size times a falling spectrum, which the QR route then solves."""
    scale = jax.lax.stop_gradient(abs(X).max(axis=0))
    order = jnp.argsort(-scale)
    top = jnp.where(scale.max() > 0, scale.max(), 1)
    scale = jnp.where(scale > 0, scale, top)[order]
    Z, spectrum, zero = X[:, order] / scale, (scale / top) ** 2, jnp.zeros_like(scale)
    if len(Z) > len(scale):
        basis = lapack.column_basis(Z)
        Z, y = matmul(basis.T, Z), matmul(y, basis)
    R, labels, live = triangulate(Design.of(Z, jnp.asarray(len(Z), Z.dtype)), y[None], True)
    lams = jnp.where(lam == jnp.inf, 0, lam).ravel() / top / top
    u = errors("qr", System.of(spectrum, R, live, T, labels, zero[None]), lams)[:, 0]
    w = (u / scale)[:, jnp.argsort(order)].reshape(*lam.shape, -1)
    return poison(jnp.where(lam[..., None] == jnp.inf, 0, w), lam[..., None] >= 0)


class RowLearner(Learner):
    """Linear regression as a user's workflow sees it: real rows, and weights as models."""

    problem: Problem
    features: Features = eqx.field(static=True, default=Gaussian())
    capacity: int = eqx.field(static=True, default=0)

    @property
    def truth(self) -> Array:
        return self.problem.w0

    @property
    def sigma(self) -> Array:
        return self.problem.sigma

    def draw(self, key: PRNGKeyArray, T: Values, real_fraction: Values = 0.0) -> Design:
        dtype = self.sigma.dtype
        Z = white_rows(key, (self.rows_for(T), self.problem.d), dtype, self.features)
        return Design.of(Z * safe_sqrt(self.problem.spectrum), jnp.asarray(T, dtype), real_fraction)

    def noise(self, key: PRNGKeyArray, design: Design) -> Array:
        return normal(key, len(design.X), self.sigma.dtype)

    def predict(self, model: Array, design: Design) -> Array:
        return matmul(design.X, model)

    def fit(self, design: Design, labels: Array, lam: Values = 0.0) -> Array:
        X, y = jnp.where(design.live[:, None], design.X, 0), jnp.where(design.live, labels, 0)
        return _ridge(X, y, jnp.asarray(lam, X.dtype), design.T)
