"""The global minimum of an objective over λ in [0, inf]: a sweep of log λ, then descents."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from .valleys import Optimum, Sweep, descend_valleys, probe

OUTPOSTS = np.array([3.0, 9.0, 21.0, 45.0])  # further points, in log λ beyond each end of the grid


def minimize_ridge(
    objective: Callable[..., Array],
    low: ArrayLike,
    high: ArrayLike,
    args: tuple[Any, ...] = (),
    *,
    grid: int = 32,
    starts: int = 4,
    batch: int | None = None,
) -> Optimum:
    """Minimise the scalar ``objective(lam, *args)`` over λ from 0 to inf, both included.

    One sweep takes the value and slope at 0, at inf, at ``grid`` points from ``low`` to ``high``,
    and at four points beyond each end. The lowest ``starts`` valleys are then descended,
    in about six evaluations each. The objective must work under ``vmap`` and ``jvp`` in λ; where
    it is NaN it is passed over. This function works under jit and vmap.

    Args:
        objective: the risk at one λ.
        low: below this λ, and above ``high``, the objective should turn at most once.
        high: see ``low``. The two set the working type.
        args: arrays in which the result is differentiable, by the implicit function theorem.
        grid: the size of the sweep. One point to a factor of e resolves a ridge risk.
        starts: how many valleys to descend.
        batch: the most λ to evaluate at once; by default, all.
    """
    points = log_grid(*jax.lax.stop_gradient((low, high)), grid)
    at = partial(probe, objective, args=jax.lax.stop_gradient(args))
    return descend_valleys(objective, Sweep(points, *_map(at, points, batch)), args, starts=starts)


def log_grid(low: ArrayLike, high: ArrayLike, size: int) -> Array:
    """0, four outposts, ``size`` points from ``low`` to ``high``, four more outposts, and inf."""
    start, end = jnp.log(low), jnp.log(high)
    place = np.pad(np.linspace(0, 1, size), len(OUTPOSTS) + 1, mode="edge").astype(start.dtype)
    beyond = np.r_[-np.inf, -OUTPOSTS[::-1], np.zeros(size), OUTPOSTS, np.inf].astype(start.dtype)
    limit = -0.95 * float(np.log(jnp.finfo(start.dtype).tiny))
    logs = (start + (end - start) * place + beyond).clip(-limit, limit)
    return jnp.exp(jnp.where(np.isinf(beyond), beyond, logs))


def _map(function: Callable[..., Any], xs: Any, batch: int | None) -> Any:
    """``vmap`` in equal batches of at most ``batch``, so that one body is compiled."""
    count = len(jax.tree.leaves(xs)[0])
    if batch is None or batch >= count:
        return jax.vmap(function)(xs)
    size = max(size for size in range(1, batch + 1) if count % size == 0)
    return jax.lax.map(function, xs, batch_size=size)
