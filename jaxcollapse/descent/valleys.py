"""Gradient descent on log λ into the valleys that a sweep has found."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from .secant import secant_descent

MOST_STEPS = 64  # bisection alone would need 40; most descents take 6

Objective = Callable[..., Array]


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


class Sweep(NamedTuple):
    """Rising λ from 0 to inf, with the objective and its slope in log λ at each."""

    lam: Float[Array, " points"]
    risk: Float[Array, " points"]
    slope: Float[Array, " points"]


def probe(objective: Objective, lam: Array, args: tuple[Any, ...]) -> tuple[Array, Array]:
    """The value, and the slope in log λ."""
    return jax.jvp(lambda lam: objective(lam, *args), (lam,), (lam,))


def descend_valleys(
    objective: Objective,
    sweep: Sweep,
    args: tuple[Any, ...],
    *,
    starts: int = 4,
    resolution: Array | float = 0.0,
) -> Optimum:
    """The least of ``objective(lam, *args)`` at the sweep's ends and in its lowest valleys.

    Args:
        args: arrays in which the result is differentiable, by the implicit function theorem.
        starts: the most valleys to descend.
        resolution: the λ that rounding hides from the objective. A minimum below it is at 0.
    """
    (points, values, slopes), frozen = jax.lax.stop_gradient((sweep, args))
    values = jnp.where(jnp.isnan(values), jnp.inf, values)
    lams, slopes, inner = points[1:-1], slopes[1:-1], values[1:-1]
    after = jnp.append(slopes[2:], 0)  # a slope of 0 may only have underflowed
    valley = (slopes[:-1] < 0) & ((slopes[1:] > 0) | ((slopes[1:] == 0) & (after > 0)))
    depths = jnp.where(valley, jnp.minimum(inner[:-1], inner[1:]), jnp.inf)

    def descend_next(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        depths, best, count = carry
        left = jnp.argmin(depths)
        sides = left + jnp.arange(2)
        found = _descend(partial(probe, objective, args=frozen), lams[sides], slopes[sides])
        lower = found[0].risk[-1] < best[0].risk[-1]
        best = jax.tree.map(partial(jnp.where, lower), found, best)
        return jnp.where(jnp.arange(len(depths)) == left, jnp.inf, depths), best, count + 1

    nowhere = jnp.full(MOST_STEPS, jnp.inf, values.dtype)
    _, (path, converged), _ = jax.lax.while_loop(
        lambda carry: (carry[0].min() < jnp.inf) & (carry[2] < starts),
        descend_next,
        (depths, (Trajectory(nowhere, nowhere), jnp.array(False)), 0),
    )

    ridgeless = values[0] < values[-1]
    end, eps = jnp.where(ridgeless, values[0], values[-1]), jnp.finfo(values.dtype).eps
    # A valley's slopes prove it lower than the end beside it, even where the values tie.
    inside = (path.risk[-1] <= end + 16 * eps * abs(end)) & (path.risk[-1] < jnp.inf)
    inside &= ~ridgeless | (path.lam[-1] > resolution)
    path = Trajectory(
        jnp.where(inside, path.lam, jnp.where(ridgeless, 0, jnp.inf)),
        jnp.where(inside, path.risk, jnp.where(ridgeless, values[0], sweep.risk[-1])),
    )
    lam, risk = jax.lax.stop_gradient((path.lam[-1], path.risk[-1]))
    unbeaten = risk <= values.min() + eps**0.5 * abs(risk)
    converged = unbeaten & (converged | ~inside) & jnp.isfinite(risk)
    return Optimum(*_minimum(objective, lam, risk, args), converged, path)


def _descend(
    probe: Callable[[Array], tuple[Array, Array]], sides: Array, slopes: Array
) -> tuple[Trajectory, Array]:
    """Descend on t = log(λ / left side), which keeps its digits at any scale of λ."""
    left, width = sides[0], jnp.log(sides[1] / sides[0])
    tolerance = float(jnp.finfo(width.dtype).eps) ** (2 / 3)
    optimiser = secant_descent(0 * width, width, slopes[0], tolerance)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        t, state, path, count, _ = carry
        lam = left * jnp.exp(t)
        value, slope = probe(lam)
        ahead = jnp.arange(MOST_STEPS) >= count
        path = Trajectory(jnp.where(ahead, lam, path.lam), jnp.where(ahead, value, path.risk))
        update, state = optimiser.update(slope, state, t)
        return optax.apply_updates(t, update), state, path, count + 1, update != 0

    # The first point is the minimum of the parabola in λ that has the two sides' slopes.
    share = slopes[0] / (slopes[0] - slopes[1] * (left / sides[1]))
    first = jnp.log1p(share * jnp.expm1(width))
    first = jnp.where((first > 0) & (first < width), first, width / 2)
    blank = jnp.zeros(MOST_STEPS, width.dtype)
    start = first, optimiser.init(first), Trajectory(blank, blank), 0, True
    *_, path, _, moving = jax.lax.while_loop(lambda c: c[4] & (c[3] < MOST_STEPS), step, start)
    return path, jnp.logical_not(moving)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _minimum(
    objective: Objective, lam: Array, risk: Array, args: tuple[Any, ...]
) -> tuple[Array, Array]:
    """A minimum and its value, as differentiable functions of ``args``."""
    return lam, risk


@_minimum.defjvp
def _minimum_jvp(
    objective: Objective, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The slope stays 0 at a minimum, so its value moves as if λ were fixed. An end stays put."""
    (lam, risk), args, d_args = _minimum(objective, *primals), primals[2], tangents[2]
    inside = (lam > 0) & (lam < jnp.inf)
    centre = jnp.where(inside, lam, 1)
    d_risk = jax.jvp(partial(objective, lam), args, d_args)[1]
    d_slope = jax.jvp(lambda *args: probe(objective, centre, args)[1], args, d_args)[1]
    curvature = probe(lambda lam: probe(objective, lam, args)[1], centre, ())[1]
    rate = jnp.where(inside, -centre / jnp.where(inside, curvature, 1), 0)
    return (lam, risk), (rate * jnp.where(inside, d_slope, 0), d_risk)
