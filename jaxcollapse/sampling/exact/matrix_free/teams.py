"""Teams of columns take turns on one design."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from .batches import most_in_batch
from .capacity import Capacity
from .directions import largest
from .factor import Factor
from .iteration import Forcing, State, begin, step
from .mean_field import MeanField


def converge(
    fields: MeanField,
    factors: tuple[Factor, ...],
    forcings: Forcing,
    new_rows: int,
    capacity: Capacity,
) -> tuple[tuple[Factor, ...], State, Bool[Array, ""]]:
    """Step until all have converged, or the capacity is spent. The first axis is the team's.

    The team that is furthest from its aim moves next. Directions are then drawn in falling order
    of importance, and none that rounding has blurred comes to carry much weight.
    """
    teams = len(forcings.drive)
    limit = min(teams * capacity.steps, 2**30)

    def fits(factors: tuple[Factor, ...]) -> Array:
        return jnp.stack([factor.drawn for factor in factors]).max() <= capacity.rows

    def unfinished(carry: tuple) -> Array:
        factors, states, steps = carry
        return most_in_batch(fits(factors) & (states.distance.max() > 1)) & (steps < limit)

    def advance(carry: tuple) -> tuple:
        factors, states, steps = carry
        team = largest(jnp.where(states.distance > 1, states.distance, 0)) if teams > 1 else 0
        field, state = jax.tree.map(lambda part: part[team], (fields, states))
        factors, state = step(field, factors, state, new_rows)
        states = jax.tree.map(lambda every, own: every.at[team].set(own), states, state)
        return factors, states, steps + 1

    start = factors, jax.vmap(begin)(fields, forcings), jnp.int32(0)
    factors, states, _ = jax.lax.while_loop(unfinished, advance, start)
    return factors, states, fits(factors) & (states.distance <= 1).all()
