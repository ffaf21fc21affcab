"""One draw of a stage. Both functions work under ``jit``, ``vmap``, ``jvp`` and ``grad``."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ....core.numerics import poison
from .batches import most_in_batch
from .capacity import Capacity
from .completion import direct_errors
from .derivatives import Linearised, first_order_only
from .mean_field import MeanField, mean_field
from .regression import Regression
from .solve import solve_regression


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def fit_errors(
    key: PRNGKeyArray, regression: Regression, capacity: Capacity
) -> Float[Array, "lam m d"]:
    """The whitened errors of the fits. They are NaN if ``capacity`` was too small."""

    def fit(key: PRNGKeyArray, regression: Regression, field: MeanField) -> Array:
        solution = solve_regression(key, regression, field, capacity)
        if not capacity.direct:
            return poison(solution.errors, solution.converged)

        def finished() -> Array:
            direct = direct_errors(regression, solution.factors, capacity.rows)
            return jnp.where(solution.converged, solution.errors, direct)

        return jax.lax.cond(most_in_batch(~solution.converged), finished, lambda: solution.errors)

    batchable = jax.custom_batching.sequential_vmap(fit) if capacity.in_turn else fit
    return batchable(key, regression, mean_field(regression))


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def fit_risks(
    key: PRNGKeyArray, regression: Regression, capacity: Capacity
) -> Float[Array, "m lam"]:
    """The squared norms of ``fit_errors``."""
    return _risks(fit_errors(key, regression, capacity))


def _risks(errors: Float[Array, "lam m d"]) -> Float[Array, "m lam"]:
    return (errors * errors).sum(axis=-1).T


@fit_errors.defjvp
def _errors_jvp(capacity: Capacity, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    if capacity.direct:
        return jax.jvp(
            _on_whole_design(primals[0], primals[1], capacity), primals[1:], tangents[1:]
        )
    fit = _linearised(primals[0], primals[1], capacity)
    return fit.solution.errors, fit.errors_tangent(tangents[1])


@fit_risks.defjvp
def _risks_jvp(capacity: Capacity, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    if capacity.direct:
        errors = _on_whole_design(primals[0], primals[1], capacity)
        return jax.jvp(lambda regression: _risks(errors(regression)), primals[1:], tangents[1:])
    fit = _linearised(primals[0], primals[1], capacity)
    return _risks(fit.solution.errors), fit.risks_tangent(tangents[1]).T


def _on_whole_design(
    key: PRNGKeyArray, regression: Regression, capacity: Capacity
) -> Callable[[Regression], Array]:
    fixed = jax.lax.stop_gradient(regression)
    factors = solve_regression(key, fixed, mean_field(fixed), capacity).factors
    return lambda regression: direct_errors(regression, factors, capacity.rows)


def _linearised(key: PRNGKeyArray, regression: Regression, capacity: Capacity) -> Linearised:
    regression = first_order_only(regression)
    field = mean_field(regression)
    solution = solve_regression(key, regression, field, capacity)
    solution = solution._replace(errors=poison(solution.errors, solution.converged))
    return Linearised(regression, field, solution, capacity)
