"""The theory at many small points in one call, since checking one takes longer than solving it."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ...sources import Problem
from ...theory import programs
from ...workflows import StagedWorkflow
from .. import alike
from ..results.grid import Grid
from ..sweeps import Scenario

Function = Callable[[Scenario], dict[str, Any]]

FEWEST_POINTS = 32  # fewer do not repay a program of their own
MOST_NUMBERS, MOST_IN_A_CALL = 2**17, 2**22  # in a temporary array: for one point, and for all


def at_once(function: Function, points: list[Scenario]) -> dict[int, dict[str, np.ndarray]]:
    """The function's values by the place of their point. The rest must be computed one by one.

    The values are traced, so a point that a single call would refuse is NaN, and is left out.
    """
    if len(points) < FEWEST_POINTS or not jax.config.read("jax_enable_x64"):
        return {}
    places = [place for place, point in enumerate(points) if _numbers(point) <= MOST_NUMBERS]
    trees = [_arrays(points[place]) for place in places]
    zeros = [
        tuple(eqx.is_array(leaf) and not leaf.any() for leaf in jax.tree.leaves(tree))
        for tree in trees
    ]
    found = {}
    for group in alike.groups(trees, zeros):
        first = points[places[group.places[0]]]
        if len(group.places) < FEWEST_POINTS or not any(group.varies):
            continue
        if not all(map(eqx.is_array, group.leaves[0])):  # a user's own estimator has no theory
            continue
        layout = group.tree, tuple(group.varies), zeros[group.places[0]]
        program = _program(function, tuple(first.grid.n.tolist()), *layout)
        size = group.even(MOST_IN_A_CALL // int(_numbers(first)))
        with suppress(ValueError):  # a single call will say why
            for members, stacked in group.pieces(size):
                leaves = jax.tree.leaves(stacked)
                columns = jax.device_get(programs.run(program, leaves, work=size * _numbers(first)))
                for i in np.flatnonzero(~np.isnan(columns["theory"]).reshape(size, -1).any(axis=1)):
                    if i < len(members):
                        found[places[members[i]]] = {k: part[i] for k, part in columns.items()}
    return found


def _numbers(point: Scenario) -> float:
    """About the size of the largest array in a point's theory; inf if it cannot be traced."""
    if type(point.problem) is not Problem or not isinstance(point.chain, StagedWorkflow):
        return np.inf
    return point.problem.d * (np.prod(point.grid.shape) + point.grid.n.max() ** 2)


def _arrays(point: Scenario) -> Any:
    options: Any = point.options
    if "real_weight" in options:
        options["real_weight"] = np.asarray(options["real_weight"], float)
    real = np.asarray(point.real_fraction, float)
    return point.problem, point.chain, point.grid.T.astype(float), point.grid.ridge, real, options


@lru_cache(maxsize=64)
def _program(
    function: Function, n: tuple[int, ...], tree: Any, varies: tuple[bool, ...], zeros: tuple
) -> Callable[[list[Any]], dict[str, Any]]:
    """Values that are 0 stay known, since the choice of recursion rests on them."""

    def one(leaves: list[Any]) -> dict[str, Any]:
        known = [np.zeros(x.shape) if zero else x for x, zero in zip(leaves, zeros, strict=True)]
        problem, chain, T, ridge, real, options = tree.unflatten(known)
        return function(Scenario(problem, chain, Grid(np.array(n), T, ridge, {}), real, **options))

    return jax.vmap(one, ([0 if each else None for each in varies],))
