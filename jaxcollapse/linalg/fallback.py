"""A slow, careful computation that runs only when the quick one cannot be trusted."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from ..core.numerics import Tree


def unless(
    safe: Bool[Array, ""], quick: Tree, careful: Callable[[Array], Tree], operand: Array
) -> Tree:
    """``quick`` if it is safe, else ``careful(operand)``. It has no reverse-mode derivative.

    Under ``vmap`` a cond would run both branches; this loop runs only if some member needs it.
    """

    def retry(state: tuple[Array, Tree]) -> tuple[Array, Tree]:
        tied = jnp.where(state[0], 0, operand)  # to the state, so that the work stays in the loop
        with jax.named_scope("fallback"):
            return jnp.array(True), careful(tied)

    return jax.lax.while_loop(lambda state: ~state[0], retry, (safe, quick))[1]
