"""The loop over generations, which keeps only the ones asked for."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...core import checks
from ...core.numerics import Values, is_traced
from ...workflows import Recipe
from ..modal import ModalProblem
from ..stage import Change, Moments

State = TypeVar("State")


def schedule_length(recipe: Recipe) -> float:
    """The most generations that the recipe's schedules describe."""
    stage = recipe.stage
    numbers = stage.T, stage.lam, stage.noise, stage.real_fraction, stage.real_weight, stage.blend
    return min((len(x) for x in jax.tree.leaves((numbers, recipe.xi)) if x.ndim), default=math.inf)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Generations:
    """The generations that a grid of n asks for.

    Attributes:
        wanted: their numbers, sorted.
        slot: each cell's place in ``wanted``.
        valid: false where a traced n was not allowed.
        length: the largest n, where reverse mode needs it to be static. Otherwise None, and one
            compiled program serves every n.
    """

    wanted: Values
    slot: Values
    valid: Values
    length: int | None = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, n: Values, most: float, static: bool) -> "Generations":
        """Index ``n``. A traced n above ``most``, the length of a schedule, is not valid."""
        valid = checks.generation.holds(n) & (n <= most)
        xp: Any = jnp if is_traced(n) else np
        whole = xp.where(valid, n, 0).astype(np.int32)
        wanted = (jnp.sort if is_traced(n) else np.unique)(whole.ravel())
        length = int(wanted[-1]) if static and not is_traced(n) else None
        return cls(wanted, xp.searchsorted(wanted, whole).astype(np.int32), valid, length)

    def run(
        self, step: Callable[[State, Array], State], state: State, view: Callable[[State], Any]
    ) -> Any:
        """Stack ``view(state)`` after each wanted number of steps; ``step`` also gets its index."""

        def advance(m: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
            state = step(carry[0], m)
            slot = (self.wanted <= m).sum()  # rewritten until its generation comes
            return state, jax.tree.map(lambda rows, x: rows.at[slot].set(x), carry[1], view(state))

        slots = len(self.wanted)
        rows = jax.tree.map(lambda x: jnp.broadcast_to(x, (slots, *x.shape)), view(state))
        length = self.wanted[-1] if self.length is None else self.length
        return jax.lax.fori_loop(0, length, advance, (state, rows))[1]


class Running(NamedTuple):
    """A value and its rounding error, so that thousands of steps lose no digits in float32."""

    value: Array
    error: Array

    @classmethod
    def zeros(cls, like: Array) -> "Running":
        """Zero, with the shape and type of ``like``."""
        return cls(jnp.zeros_like(like), jnp.zeros_like(like))

    def advance(self, keep: Values, drop: Values, add: Values) -> "Running":
        """keep × value + add, given drop = 1 - keep. Small changes use Kahan's summation."""
        change = (add - drop * self.value) + self.error
        total, slow = self.value + change, abs(drop) < 0.5
        error = jax.lax.stop_gradient(change - (total - self.value))
        return Running(jnp.where(slow, total, keep * self.value + add), jnp.where(slow, error, 0))


class Tally(NamedTuple):
    """The fields of ``Moments``, as running totals."""

    lost: Running
    variance: Running
    diverged: Array
    drift: Running | None

    @classmethod
    def truth(cls, problem: ModalProblem) -> "Tally":
        """Generator 0."""
        zeros = Running.zeros(problem.modes.power)
        return cls(zeros, zeros, jnp.array(False), None if problem.w0 is None else zeros)

    def moments(self) -> Moments:
        """The totals so far."""
        drift = None if self.drift is None else self.drift.value
        return Moments(self.lost.value, self.variance.value, self.diverged, drift)

    def advance(self, change: Change) -> "Tally":
        """The next generator."""
        keep, drop, added = change
        return Tally(
            self.lost.advance(keep, drop, added.lost),
            self.variance.advance(keep * keep, drop * (1 + keep), added.variance),
            added.diverged,
            self.drift
            if added.drift is None
            else self.drift and self.drift.advance(keep, drop, added.drift),
        )
