"""The one place that picks a recursion."""

import math

import numpy as np

from ...core import checks
from ...core.numerics import is_traced
from ...sources import Problem
from ...workflows import Recipe, Workflow
from .. import general
from . import closed_form, filters, increments, memory, stages
from .base import Recursion

CHEAPEST_FIRST = (
    closed_form.CLOSED_FORM,
    stages.STAGES,
    increments.INCREMENTS,
    filters.PROJECTION,
    filters.FILTERS,
    memory.MEMORY,
)


class NoTheoryError(NotImplementedError, ValueError):
    """No formula was derived and confirmed for this setting. ``simulate`` still measures it."""

    def __str__(self) -> str:
        return f"there is no theory for {self.args[0]}: measure its risk with `simulate`"


def recipe_of(workflow: Workflow) -> Recipe:
    """What the workflow declares that it does. A subclass declares nothing."""
    checks.instance("chain", workflow, Workflow)
    if (recipe := workflow.recipe) is None:
        raise NoTheoryError(f"the workflow {type(workflow).__name__}")
    return recipe


def choose(problem: Problem, recipe: Recipe, n: float) -> tuple[Recursion, str]:
    """The cheapest recursion that applies, and the traced setting that it needs at 0, if any."""
    for name in "", "lam", "real_fraction":
        stage = recipe.stage
        if name and is_traced(setting := getattr(stage, name)):
            stage = stage.replace(**{name: np.zeros(setting.shape)})
        for recursion in CHEAPEST_FIRST:
            if recursion.applies(problem, recipe._replace(stage=stage), n):
                return recursion, name
    if recipe.fresh:
        raise NoTheoryError(f"generators with {general.uncovered(recipe.stage)}")
    if not recipe.stage.plain:
        raise NoTheoryError("reused rows with real_weight, synthetic, verifier or an estimator")
    if not memory.MEMORY.applies(problem, recipe, 0):
        raise NoTheoryError("a subsample of a shared design")
    if n == math.inf:
        raise ValueError("n must be a known value here: close over it, or mark it static")
    reach = memory.reach(problem.d)
    raise NoTheoryError(f"these reused rows beyond n = {reach} at d = {problem.d:,}")
