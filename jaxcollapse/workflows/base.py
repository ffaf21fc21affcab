"""The one loop that every workflow runs: a scan of stages."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from ..core.learner import Learner, Model
from ..core.numerics import Values


class Workflow(eqx.Module):
    """How each generator is made from the ones before it. Subclass it and write ``step``."""

    def start(self, key: PRNGKeyArray, learner: Learner, n: int) -> Any:
        """What the workflow remembers before the first of ``n`` generations; nothing by default."""
        return None

    @abc.abstractmethod
    def step(
        self, key: PRNGKeyArray, learner: Learner, teacher: Model, memory: Any, m: Int[Array, ""]
    ) -> tuple[Model, Any]:
        """Fit generator ``m + 1`` given generator ``m``, and return it with the new memory.

        Generator 0 is the truth. The step runs inside a scan, so ``m`` is traced.
        """

    def generators(self, key: PRNGKeyArray, learner: Learner, n: int) -> Model:
        """Generators 0 to ``n``, equation (4), stacked along a first axis."""

        def advance(carry: tuple[Model, Any], m: Array) -> tuple[tuple[Model, Any], Model]:
            carry = self.step(jax.random.fold_in(key, m + 1), learner, *carry, m)
            return carry, carry[0]

        first = jax.tree.map(lambda leaf: leaf[None], learner.truth)
        if n == 0:
            return first
        memory = self.start(jax.random.fold_in(key, 0), learner, n)
        _, rest = jax.lax.scan(advance, (learner.truth, memory), jnp.arange(n, dtype=jnp.int32))
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), first, rest)

    def check(self, n: int, *, sampled: bool = False) -> None:
        """Raise ValueError unless ``n`` generations can be predicted or, if asked, sampled."""

    def valid(self) -> Values:
        """Whether every value is allowed; for traced values, which could not be refused."""
        return True

    def capacity(self, n: int) -> int:
        """The largest traced size that ``step`` passes to ``draw``. Known sizes need no bound."""
        return 0
