"""Generators that see only their own new rows: a scan of stages."""

from jaxtyping import Array

from ...sources import Problem
from ...workflows import Recipe
from .. import general
from ..modal import ModalProblem
from ..stage import Moments
from .base import Recursion
from .generations import Generations, Tally


def _applies(problem: Problem, recipe: Recipe, n: float) -> bool:
    return recipe.fresh and not general.uncovered(recipe.stage)


def _moments(problem: ModalProblem, recipe: Recipe, generations: Generations) -> Moments:
    stage, fixed = recipe.stage, None
    sizes = stage.T, stage.lam, stage.real_fraction, stage.real_weight
    if stage.verifier is None and all(x is None or x.ndim == 0 for x in sizes):
        fixed = general.Mixture.solve(problem, stage)

    def step(tally: Tally, m: Array) -> Tally:
        return tally.advance(general.change(problem, stage.at(m), tally.moments(), fixed))

    return generations.run(step, Tally.truth(problem), Tally.moments)


STAGES = Recursion(_applies, _moments, work=lambda n: 2 * n)
