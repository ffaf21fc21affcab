"""Where the labels come from, for workflows in which a row serves more than one generator."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...core.numerics import matmul
from ...core.stage import over
from ...workflows import Recipe
from ..modal import ModalProblem


class Rows(NamedTuple):
    """The rows of generators 1 to n, in one or two kinds.

    Attributes:
        weights: each kind's share of the rows.
        teachers: entry (m, l) is generator l's average part in the labels of generator m. The
            truth has the rest.
        noise: entry (m, l ≤ m) is the covariance of the label noise that m and l see on one row.
        present: how many rows exist.
        used: how many of them are fitted.
        shared: whether the same rows are labelled anew by each teacher. In a pool, a row keeps
            the one label that it came with.
    """

    weights: Float[Array, " kinds"]
    teachers: Float[Array, "kinds n n"]
    noise: Float[Array, "kinds n n"]
    present: Float[Array, " n"]
    used: Float[Array, " n"]
    shared: bool

    @property
    def residual(self) -> Float[Array, "kinds n n"]:
        """Label minus prediction, as a combination of the generators."""
        return self.teachers - jnp.eye(len(self.used), dtype=self.used.dtype)

    def residual_covariance(self, errors: Float[Array, "n n"], m: Array) -> Array:
        """Row m of the residuals' covariance on a row that no fit has seen, per kind.

        ``errors`` holds E⟨w_k - w0, w_l - w0⟩_Σ for the generators.
        """
        if self.shared:
            mixed = matmul(self.residual, matmul(self.residual[:, m], errors)[..., None])[..., 0]
            return self.noise[:, m] + mixed
        own = (self.teachers * (jnp.diag(errors) - errors)).sum(-1)  # one teacher to a row
        return self.noise[:, m] + own - matmul(self.residual, errors[m])


def rows_of(problem: ModalProblem, recipe: Recipe, n: int) -> Rows:
    """Describe the first ``n`` generators of a shared design or of a pool."""
    stage = recipe.stage.over(n)
    T0, (real, noise, _) = stage.T, stage.mix(problem.sigma)
    one = jnp.ones(1, T0.dtype)
    previous = jnp.eye(n, k=-1, dtype=T0.dtype)
    if recipe.labels == "pooled":
        pool = jnp.cumsum(T0)
        parts = jnp.tril(T0 / pool[:, None])  # of each generation's labels, in each pool
        teachers, mean = matmul(parts, previous)[None], matmul(parts, noise)
        if recipe.shared_design:
            return Rows(one, teachers, (mean * (T0 / pool)[:, None])[None], T0, T0, True)
        used = jnp.minimum(pool, float(recipe.subsample or jnp.inf))
        return Rows(one, teachers, jnp.broadcast_to(mean, (1, n, n)), pool, used, False)
    if recipe.xi is not None:
        xi = over(recipe.xi, n).at[0].set(0)
        noise = noise * jnp.outer(1 - xi, 1 - xi)
        return Rows(one, (xi[:, None] * previous)[None], noise[None], T0, T0, True)
    if stage.blend is not None:
        return Rows(
            one, ((1 - real)[:, None] * previous)[None], jnp.diag(noise)[None], T0, T0, True
        )
    p = recipe.stage.real_fraction
    noises = jax.vmap(jnp.diag)(jnp.stack([problem.sigma**2 + 0 * noise, stage.noise**2]))
    return Rows(jnp.stack([p, 1 - p]), jnp.stack([0 * previous, previous]), noises, T0, T0, True)
