"""The paper's chain, where each least-squares fit adds σ0² / (T0 - d) to every mode."""

import jax.numpy as jnp
import numpy as np

from ...core.numerics import is_traced
from ...sources import Problem
from ...workflows import Recipe
from ..modal import ModalProblem
from ..nodes import WIDE
from ..stage import Moments
from .base import Recursion, is_zero
from .generations import Generations


def _applies(problem: Problem, recipe: Recipe, n: float) -> bool:
    stage = recipe.stage
    if not (recipe.fresh and stage.plain and stage.blend is None) or is_traced(stage.T):
        return False
    rank = problem.d if is_traced(problem.spectrum) else np.count_nonzero(problem.spectrum)
    constant = stage.T.ndim == stage.noise.ndim == 0
    return constant and rank < stage.T and is_zero(stage.lam) and is_zero(stage.real_fraction)


def _moments(problem: ModalProblem, recipe: Recipe, generations: Generations) -> Moments:
    n, learnt = generations.wanted[:, None], problem.modes.spectrum > 0
    step = jnp.where(learnt, recipe.stage.noise**2 / (recipe.stage.T - problem.modes.rank), 0)
    lost = ((n > 0) & ~learnt).astype(step.dtype)
    return Moments(lost, n * step, jnp.zeros(len(n), bool))


CLOSED_FORM = Recursion(
    _applies, _moments, work=lambda n: 0, needs_length=lambda _: False, panel=WIDE
)
