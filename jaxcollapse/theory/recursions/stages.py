"""Generators that see only their own new rows: a scan of stages."""

from jaxtyping import Array

from ...sources import Problem
from ...workflows import Recipe
from ..modal import ModalProblem
from ..stage import Fit, Moments
from .base import Recursion
from .generations import Generations, Tally


def _applies(problem: Problem, recipe: Recipe, n: float) -> bool:
    return recipe.fresh and recipe.stage.plain


def _moments(problem: ModalProblem, recipe: Recipe, generations: Generations) -> Moments:
    T0, lam0, modes = recipe.stage.T, recipe.stage.lam, problem.modes
    fixed = None if T0.ndim or lam0.ndim else Fit.solve(problem, T0, lam0)

    def step(tally: Tally, m: Array) -> Tally:
        stage, teacher = recipe.stage.at(m), tally.moments()
        fit = fixed or Fit.solve(problem, stage.T, stage.lam)
        (a, b, _), gain = fit.shares(modes)
        real, noise, spread = stage.mix(problem.sigma)
        fake = 1 - real
        noise += spread * teacher.gap(modes)
        energy = modes.power * (1 - fake * teacher.lost) ** 2
        energy += modes.number * fake**2 * teacher.variance
        added = a * a * gain * ((b * b * energy).sum() + noise)
        diverged = fit.diverges(teacher.diverged, real, noise)
        return tally.advance(a * fake, b + a * real, Moments(b, added, diverged))

    return generations.run(step, Tally.truth(modes), Tally.moments)


STAGES = Recursion(_applies, _moments)
