"""The global minimum of an objective over the unit cube, by multi-start L-BFGS."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

SAMPLES = 48  # points of the first sweep, over which the starts are chosen
STARTS = 4
MOST_STEPS = 200  # and five more for each variable
LONGEST_STEP = 0.25  # in the angle t, of which a side of the cube takes π/2

Objective = Callable[[np.ndarray], tuple[Any, Any]]

_LBFGS = optax.lbfgs(learning_rate=1.0, linesearch=None)
_init, _update = jax.jit(_LBFGS.init), jax.jit(_LBFGS.update)


class Descent(NamedTuple):
    """The points that a descent visited, their values, and whether it came to rest."""

    points: np.ndarray
    values: np.ndarray
    converged: bool


def minimize_box(
    objective: Objective, size: int, eps: float, start: np.ndarray | None = None
) -> Descent:
    """Minimise over [0, 1]^size, faces included, and return the winning descent.

    The loop runs in Python, so that the objective is compiled once.

    Args:
        objective: gives the value and the gradient at a point. Values should be of order 1,
            as the logarithm of a risk is.
        size: the number of variables.
        eps: the objective's rounding error.
        start: where each variable starts; NaN, the default, for a sweep of its whole range.
    """
    strata = np.tile((np.arange(SAMPLES) + 0.5) / SAMPLES, (size, 1))
    samples = np.random.default_rng(0).permuted(strata, axis=1).T  # a Latin hypercube
    if start is not None:
        samples = np.unique(np.where(np.isnan(start), samples, start), axis=0)
    values = np.array([float(objective(point)[0]) for point in samples])
    descents = [_descend(objective, point, eps) for point in _starts(samples, values)]
    best = min(descents, key=lambda descent: np.nan_to_num(descent.values[-1], nan=np.inf))
    return _snap(objective, best, eps)


def _starts(samples: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The lowest samples, first those that beat their neighbours: each has its own valley."""
    distances = np.linalg.norm(samples[:, None] - samples, axis=-1)
    neighbours = distances.argsort(axis=1)[:, 1 : 1 + 2 * min(samples.shape[1], 3)]
    beaten = ~(values[:, None] <= values[neighbours]).all(axis=1)
    return samples[np.lexsort((values, beaten))[:STARTS]]


def _descend(objective: Objective, start: np.ndarray, eps: float) -> Descent:
    """Descend on angles t with x = sin² t, which reach the faces and never leave the cube."""

    def probe(t: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(np.sin(t) ** 2)
        return float(value), np.asarray(gradient, float) * np.sin(2 * t)

    t = np.arcsin(np.sqrt(start))
    value, gradient = probe(t)
    path, values, state = [t], [value], None
    resting = False
    while len(path) < MOST_STEPS + 5 * len(t) and np.isfinite([value, *gradient]).all():
        if resting := bool(abs(gradient).max() <= eps):
            break
        fresh = state is None
        update, state = _update(gradient, _init(t) if fresh else state, t)
        step = np.array(update, float)
        if fresh or not step @ gradient < 0:
            step = -gradient / abs(gradient).max()
        step *= min(1, LONGEST_STEP / abs(step).max())
        new_value = value
        while abs(step).max() > eps ** (2 / 3):
            new_value, new_gradient = probe(t + step)
            level = new_value <= value + 4 * eps * (1 + abs(value))  # here only slopes can tell
            if new_value < value or (level and new_gradient @ step <= -(gradient @ step) / 2):
                break
            step /= 3
        else:
            resting = not np.isnan(new_value)  # the edge of what can be computed is no minimum
            break
        if (new_gradient - gradient) @ step <= 0:  # L-BFGS must not learn a negative curvature
            state = None
        t, value, gradient = t + step, new_value, new_gradient
        path.append(t)
        values.append(value)
    resting = resting or bool(abs(gradient).max() <= eps**0.5)
    return Descent(np.sin(path) ** 2, np.array(values), resting and bool(np.isfinite(value)))


def _snap(objective: Objective, descent: Descent, eps: float) -> Descent:
    """Move each variable to its nearer face if that costs nothing."""
    point, value = descent.points[-1], descent.values[-1]
    for axis in range(len(point)):
        trial = np.where(np.arange(len(point)) == axis, point.round(), point)
        reached = float(objective(trial)[0])
        if reached <= descent.values[-1] + 4 * eps * (1 + abs(value)):
            point, value = trial, reached
    return Descent(
        np.vstack([descent.points, point]), np.append(descent.values, value), descent.converged
    )
