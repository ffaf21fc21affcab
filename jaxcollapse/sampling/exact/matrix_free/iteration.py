"""Approximate message passing for ridge regression, on factors that grow as it needs them.

Each group sees the misfit z = √ratio u - target, and keeps a multiplier γ for each drawn row:

    γ ← γ + ω (labels - B z - leak γ)
    u ← u + ω (Σ_groups gain (Bᵀ γ - P z) - lost u + drive)

Here B holds the drawn rows, and P z is the part of z outside their directions. The undrawn rows
see only that part, and -P z is their mean force. Each step draws rows along the largest P z. Once
it is negligible, a fixed point solves the problem on the whole design, whatever the rest of it is.

Every λ, 0 included, gains a factor of about √(df2 / T) in a step. The state carries the changes of
γ and u, as conjugate gradients carry a residual, so rounding cannot stall it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .capacity import tolerance
from .directions import SHORTEST, leading_directions
from .factor import Factor
from .mean_field import MeanField
from .products import combine, overlaps, remove

Columns = Float[Array, "columns d"]  # one for each pair of a λ and a teacher
PerRow = Float[Array, "columns room"]
PerColumn = Float[Array, "columns 1"]

# A P z whose effect is below this share of the next step waits. It is then a small difference of
# large vectors, and a direction made of it would magnify rounding, step upon step.
RIPE = 0.5


class Forcing(NamedTuple):
    """The right-hand side, with a target and labels for each group."""

    drive: Columns
    targets: tuple[Columns, ...]
    labels: tuple[PerRow, ...]


class Side(NamedTuple):
    """A group's part of the state.

    Attributes:
        met: how many rows these columns have met.
        outside: P z, for those rows.
        multipliers: γ.
        momentum: what γ's next change would be if z stood still.
    """

    met: Int[Array, ""]
    outside: Columns
    multipliers: PerRow
    momentum: PerRow


class State(NamedTuple):
    """Some columns on their way.

    Attributes:
        change: the last step of the errors, and ``move`` its norm.
        floor: the size of the rounding in the errors.
        aim: the size of a negligible step.
        level: the largest effect that the next P z is expected to have, over the aim.
        done: whether every column has converged. A NaN stops them too.
    """

    errors: Columns
    change: Columns
    sides: tuple[Side, ...]
    move: PerColumn
    floor: PerColumn
    aim: PerColumn
    level: Float[Array, ""]
    done: Bool[Array, ""]


def begin(field: MeanField, forcing: Forcing) -> State:
    """The fixed point before any row is met."""
    groups, info = range(len(field.gain)), jnp.finfo(forcing.drive.dtype)
    errors = forcing.drive + sum(field.gain[g] * forcing.targets[g] for g in groups)
    sides, gaps, size = [], [], _norm(errors)
    for g, labels in enumerate(forcing.labels):
        misfit = field.stretch[g] * errors - forcing.targets[g]
        sides.append(Side(jnp.int32(0), misfit, jnp.zeros_like(labels), field.damping * labels))
        gaps.append(field.leverage[g] * _norm(misfit))
        size += field.leverage[g] * _norm(labels)
    floor = info.eps * sum(gaps) + info.tiny**0.5
    still, aim = jnp.zeros_like(errors), _aim(field, size, floor)
    level, done = (jnp.stack(gaps) / aim).max(), jnp.array(False)
    return State(errors, still, tuple(sides), still[:, :1], floor, aim, level, done)


def step(
    field: MeanField, factors: tuple[Factor, ...], state: State, new_rows: int
) -> tuple[tuple[Factor, ...], State]:
    """One step, which draws up to ``new_rows`` for each group. Converged columns draw none."""
    omega, grown, sides, gaps = field.damping, [], [], []
    change = (1 - omega * field.lost) * state.change
    worth_a_row = jnp.maximum(
        state.aim * jnp.maximum(SHORTEST * state.level, 1), RIPE * field.rate * state.move
    )
    for g, (factor, side) in enumerate(zip(factors, state.sides, strict=True)):
        urgency = jnp.where(state.done, 0, field.leverage[g] / worth_a_row)
        moved = field.stretch[g] * state.change
        factor, outside, push, turned = _respond(factor, side, moved, urgency, omega, new_rows)
        change += omega * field.gain[g] * push
        momentum = (1 - omega * field.leak[g]) * turned
        grown.append(factor)
        sides.append(Side(factor.drawn, outside, side.multipliers + turned, momentum))
        gaps.append(field.leverage[g] * _norm(outside))
    errors, move = state.errors + change, _norm(change)
    aim = _aim(field, _norm(errors), state.floor)
    level = (jnp.stack([field.rate * move, *gaps]) / aim).max()
    # One small step may be the turning point of an oscillation, so the one before counts too.
    moving = (jnp.maximum(move, field.rate * state.move) > aim).any()
    done = state.done | ~(moving | (level > 1))
    return tuple(grown), State(errors, change, tuple(sides), move, state.floor, aim, level, done)


def _respond(
    factor: Factor, side: Side, moved: Columns, urgency: PerColumn, omega: PerColumn, new_rows: int
) -> tuple[Factor, Columns, Columns, PerRow]:
    """For a change of z: the grown factor, P z, and the changes of the force and of γ."""

    def meeting(z: Columns, stop: Array | int) -> Callable[..., tuple]:
        """Let the rows before ``stop`` feel z, and take every direction out of P z."""

        def visit(carry: tuple, first: Array, directions: Array, rows: Array) -> tuple:
            outside, push, turned = carry
            feels = first + jnp.arange(len(rows)) < stop
            turn = jax.lax.dynamic_slice_in_dim(turned, first, len(rows), 1)
            turn -= jnp.where(feels, omega * overlaps(z, rows), 0)
            turned = jax.lax.dynamic_update_slice_in_dim(turned, turn, first, 1)
            return remove(outside, directions), push + combine(feels * turn, rows), turned

        return visit

    # The rows already met feel the change of z. The others feel all that they can see of it.
    unmet = side.outside + moved
    carry = factor.fold(meeting(moved, side.met), (unmet, side.outside, side.momentum))
    wanted, count = leading_directions(urgency * carry[0], new_rows)
    factor = factor.extend(wanted, jnp.minimum(count, factor.left))
    outside, push, turned = factor.fold(meeting(unmet, len(factor.rows)), carry, side.met, new_rows)
    outside = jnp.where(factor.left > 0, outside, 0)
    return factor, outside, push - outside, turned


def _aim(field: MeanField, size: PerColumn, floor: PerColumn) -> PerColumn:
    """All later steps together come to about 1 / (1 - rate) times this one."""
    return jnp.maximum(tolerance(size.dtype) * (1 - field.rate) * size, floor)


def _norm(columns: Array) -> PerColumn:
    return jnp.sqrt((columns * columns).sum(axis=-1, keepdims=True))
