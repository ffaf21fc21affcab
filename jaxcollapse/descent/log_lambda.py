"""The global minimum of an objective over λ in [0, inf], by multi-start descent on log λ."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from .secant import secant_descent

MOST_STEPS = 64  # bisection alone would need 40; most descents take 6
OUTPOSTS = np.array([3.0, 9.0, 21.0, 45.0])  # further points, in log λ beyond each end of the grid

Probe = Callable[[Array], tuple[Array, Array]]


class Trajectory(NamedTuple):
    """The points of the winning descent, along the last axis. The final point repeats."""

    lam: Float[Array, "... steps"]
    risk: Float[Array, "... steps"]


class Optimum(NamedTuple):
    """The best λ, which may be 0 or inf, its risk, and whether the descent converged."""

    lam: Array
    risk: Array
    converged: Array
    trajectory: Trajectory | None = None


def minimize_ridge(
    objective: Callable[..., Array],
    low: Any,
    high: Any,
    args: tuple[Any, ...] = (),
    *,
    grid: int = 32,
    starts: int = 4,
    batch: int | None = None,
    resolution: Any = 0.0,
) -> Optimum:
    """Minimise the scalar ``objective(lam, *args)`` over λ from 0 to inf, both included.

    One sweep takes the value and slope at 0, at inf, at ``grid`` points from ``low`` to ``high``,
    and at four points beyond each end. The lowest ``starts`` valleys are then descended together,
    in about six more evaluations. The objective must work under ``vmap`` and ``jvp`` in λ; where
    it is NaN it is passed over. This function works under jit and vmap.

    Args:
        objective: the risk at one λ.
        low: below this λ, and above ``high``, the objective should turn at most once.
        high: see ``low``. The two set the working type.
        args: arrays in which the result is differentiable, by the implicit function theorem.
        grid: the size of the sweep. One point to a factor of e resolves a ridge risk.
        starts: how many valleys to descend.
        batch: the most λ to evaluate at once; by default, all.
        resolution: the λ that rounding hides from the objective. A minimum below it is at 0.
    """
    frozen = jax.lax.stop_gradient(args)

    def probe(lam: Array, args: tuple[Any, ...] = frozen) -> tuple[Array, Array]:
        """The value, and the slope in log λ."""
        return jax.jvp(lambda lam: objective(lam, *args), (lam,), (lam,))

    points = _sweep(*jax.lax.stop_gradient((low, high)), grid)
    lam, converged, path = jax.lax.stop_gradient(_search(probe, points, starts, batch, resolution))
    inside = (lam > 0) & (lam < jnp.inf)
    centre = jnp.where(inside, lam, points[len(points) // 2])

    def slope(shift: Array) -> Array:
        return jnp.where(inside, probe(centre * jnp.exp(shift), args)[1], shift)

    zero = jnp.zeros_like(lam)
    shift = jax.lax.custom_root(slope, zero, lambda _, x: x, lambda g, y: y / g(1 + zero))
    lam = jnp.where(inside, centre * jnp.exp(shift), lam)
    risk = objective(lam, *args)
    return Optimum(lam, risk, converged & jnp.isfinite(risk), path)


def _sweep(low: Any, high: Any, grid: int) -> Array:
    logs = jnp.linspace(jnp.log(low), jnp.log(high), grid)
    outposts = OUTPOSTS.astype(logs.dtype)
    logs = jnp.concatenate([logs[0] - outposts[::-1], logs, logs[-1] + outposts])
    limit = -0.95 * float(np.log(jnp.finfo(logs.dtype).tiny))
    return jnp.pad(jnp.exp(logs.clip(-limit, limit)), 1, constant_values=(0, jnp.inf))


def _map(function: Callable[..., Any], xs: Any, batch: int | None) -> Any:
    """``vmap`` in equal batches of at most ``batch``, so that one body is compiled."""
    count = len(jax.tree.leaves(xs)[0])
    if batch is None or batch >= count:
        return jax.vmap(function)(xs)
    size = max(size for size in range(1, batch + 1) if count % size == 0)
    return jax.lax.map(function, xs, batch_size=size)


def _search(
    probe: Probe, points: Array, starts: int, batch: int | None, resolution: Any
) -> tuple[Array, Array, Trajectory]:
    values, slopes = _map(probe, points, batch)
    values = jnp.where(jnp.isnan(values), jnp.inf, values)
    lams, slopes, inner = points[1:-1], slopes[1:-1], values[1:-1]
    after = jnp.append(slopes[2:], 0)  # a slope of 0 may only have underflowed
    valley = (slopes[:-1] < 0) & ((slopes[1:] > 0) | ((slopes[1:] == 0) & (after > 0)))
    depth = jnp.where(valley, jnp.minimum(inner[:-1], inner[1:]), jnp.inf)
    depth, left = jax.lax.top_k(-depth, starts)
    found = depth > -jnp.inf
    brackets = lams[left], lams[left + 1], slopes[left], found
    paths, converged = _map(lambda bracket: _descend(probe, *bracket), brackets, batch)

    reached = jnp.where(found & ~jnp.isnan(paths.risk[:, -1]), paths.risk[:, -1], jnp.inf)
    best = jnp.argmin(reached)
    end = jnp.where(values[0] < values[-1], 0, -1)
    # A valley's slopes prove it lower than the end beside it, even where the values tie.
    rounding = 16 * jnp.finfo(values.dtype).eps * abs(values[end])
    inside = (reached[best] <= values[end] + rounding) & found[best]
    inside &= (end != 0) | (paths.lam[best, -1] > resolution)
    path = Trajectory(
        jnp.where(inside, paths.lam[best], points[end]),
        jnp.where(inside, paths.risk[best], values[end]),
    )
    margin = jnp.finfo(values.dtype).eps ** 0.5 * abs(path.risk[-1])
    unbeaten = path.risk[-1] <= values.min() + margin
    return path.lam[-1], unbeaten & (converged[best] | ~inside), path


def _descend(
    probe: Probe, left: Array, right: Array, left_slope: Array, found: Array
) -> tuple[Trajectory, Array]:
    """Descend on t = log(λ / left), which keeps its digits at any scale of λ."""
    width = jnp.log(right / left)
    tolerance = float(jnp.finfo(width.dtype).eps) ** (2 / 3)
    optimiser = secant_descent(0 * width, width, left_slope, tolerance)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        t, state, path, count, _ = carry
        lam = left * jnp.exp(t)
        value, slope = probe(lam)
        ahead = jnp.arange(MOST_STEPS) >= count
        path = Trajectory(jnp.where(ahead, lam, path.lam), jnp.where(ahead, value, path.risk))
        update, state = optimiser.update(slope, state, t)
        return optax.apply_updates(t, update), state, path, count + 1, update != 0

    blank = jnp.zeros(MOST_STEPS, width.dtype)
    start = width / 2, optimiser.init(width / 2), Trajectory(blank, blank), 0, found
    *_, path, _, moving = jax.lax.while_loop(lambda c: c[4] & (c[3] < MOST_STEPS), step, start)
    return path, ~moving
