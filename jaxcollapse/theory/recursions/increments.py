"""Generators that are each the ridgeless fit of all N rows so far.

The teacher already fits the old rows and the noiseless part of the new ones. So a generation only
adds the fit of the new noise, which is on T0 of N exchangeable rows. Only the first misses signal.
"""

import jax.numpy as jnp
from jaxtyping import Array

from ...sources import Problem
from ...workflows import Recipe
from ..modal import ModalProblem
from ..stage import Change, Fit, Moments
from .base import Recursion, is_zero
from .generations import Generations, Running, Tally


def _applies(problem: Problem, recipe: Recipe, n: float) -> bool:
    whole_pool = recipe.labels == "pooled" and not (recipe.shared_design or recipe.subsample)
    return whole_pool and recipe.stage.plain and is_zero(recipe.stage.lam)


def _moments(problem: ModalProblem, recipe: Recipe, generations: Generations) -> Moments:
    def step(carry: tuple[Tally, Running], m: Array) -> tuple[Tally, Running]:
        stage = recipe.stage.at(m)
        tally, rows = carry[0], carry[1].advance(1, 0, stage.T)
        fit = Fit.solve(problem, rows.value, jnp.zeros_like(stage.T))
        (a, b, _), gain = fit.shares(problem.modes)
        b, noise = jnp.where(m == 0, b, 0), stage.noise**2 * stage.T / rows.value
        added = a * a * gain * ((b * b * problem.modes.power).sum() + noise)
        diverged = tally.diverged | (fit.critical & (noise > 0))
        return tally.advance(Change(1, 0, Moments(b, added, diverged))), rows

    start = Tally.truth(problem), Running.zeros(problem.sigma)
    return generations.run(step, start, lambda carry: carry[0].moments())


INCREMENTS = Recursion(_applies, _moments)
