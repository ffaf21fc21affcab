"""An optax optimiser for one variable, with no learning rate."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array


class SecantState(NamedTuple):
    """A bracket around a minimum, the last point and its slope, and the last two step lengths."""

    low: Array
    high: Array
    point: Array
    slope: Array
    last: Array
    before: Array


def secant_descent(
    low: Array, high: Array, low_slope: Array, tolerance: float
) -> optax.GradientTransformation:
    """Gradient descent whose rate is the inverse curvature between the last two points.

    The objective must fall at ``low`` and rise at ``high``. As in Brent's method, a step that
    leaves the bracket or shrinks too slowly becomes a bisection. Only slopes are used, so it
    finds the minimum even where rounding has made the values flat. The update is 0 once the
    bracket is narrower than twice ``tolerance``.
    """

    def init(params: Any) -> SecantState:
        return SecantState(low, high, low, low_slope, 2 * (high - low), 2 * (high - low))

    def update(slope: Any, state: Any, params: Any = None) -> tuple[Array, SecantState]:
        low = jnp.where(slope < 0, params, state.low)
        high = jnp.where(slope < 0, state.high, params)
        step = -(params - state.point) * (slope / (slope - state.slope))
        # Too short a step would never cross the minimum and close the bracket.
        step = jnp.where(abs(step) < tolerance, -jnp.sign(slope) * tolerance, step)
        trusted = (params + step > low) & (params + step < high) & (abs(step) < state.before / 2)
        step = jnp.where(trusted, step, (low + high) / 2 - params)
        step = jnp.where((high - low < 2 * tolerance) | (slope == 0), 0, step)
        return step, SecantState(low, high, params, slope, abs(step), state.last)

    return optax.GradientTransformation(init, update)
