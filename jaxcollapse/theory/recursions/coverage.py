"""Which workflows have a theory, and which route computes their generators' moments."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...core import checks
from ...core.numerics import Values, is_traced
from ...sources import Problem
from ...workflows import Accumulate, Chain, Workflow
from .. import arguments, nodes
from ..modal import ModalProblem
from ..stage import Moments
from . import filters, memory, stages
from .generations import Generations

MOST_HELD = 2**27  # distinct generations times modes


class NoTheoryError(NotImplementedError, ValueError):
    """No formula was derived and confirmed for this workflow. ``simulate`` still measures it."""

    def __str__(self) -> str:
        return f"there is no theory for {self.args[0]}: measure its risk with `simulate`"


def require_theory(workflow: Any) -> None:
    """Raise NoTheoryError unless the workflow's exact class is covered. A subclass never is."""
    checks.instance("chain", workflow, Workflow)
    recipe = workflow.recipe
    if (
        recipe is None
        or recipe.labels == "distilled"
        or not recipe.stage.plain
        or (recipe.subsample and recipe.shared_design)
    ):
        raise NoTheoryError(f"the workflow {type(workflow).__name__}")


class Lineage(eqx.Module):
    """A problem, a covered workflow and the generations asked of it.

    Attributes:
        route: the cheapest method that holds for the values known before tracing.
        assumed_zero: a traced setting that the route needs at 0, if any.
    """

    problem: ModalProblem
    workflow: Any
    generations: Generations
    route: str = eqx.field(static=True)
    assumed_zero: str = eqx.field(static=True)

    @classmethod
    def of(
        cls, problem: Problem, workflow: Any, n: Any, dtype: np.dtype, tuned: Sequence[str] = ()
    ) -> "Lineage":
        """Check the arguments. ``tuned`` names the settings that tracers will replace."""
        require_theory(workflow)
        n = checks.generation("n", n)
        if not is_traced(n):
            workflow.check(int(n.max()))
        route, assumed_zero = _route(problem, workflow, n, tuned)
        width = nodes.WIDE if route == "linear" else nodes.NARROW
        modal = ModalProblem.of(problem.spectrum, problem.w0, problem.sigma, dtype, width)
        arguments.require_noise("sigma", problem.sigma, dtype)
        arguments.require_noise("sigma0", workflow.sigma0, dtype)
        scheduled = schedule_length(workflow)
        steps = 1 if scheduled == math.inf else int(scheduled)
        T0, lam0 = workflow.over("T0", steps), workflow.over("lam0", steps)
        arguments.require_held(modal, dtype, T0=T0, lam0=lam0)
        static = route == "correlated" or any(tuned) or is_traced(problem, workflow)
        generations = Generations.of(n, scheduled, static and route != "linear")
        if (held := len(generations.wanted) * len(modal.modes.spectrum)) > MOST_HELD:
            raise ValueError(
                f"n has {len(generations.wanted):,} distinct values, which at d = {problem.d:,} "
                f"would need about {48 * held / 1e9:,.0f} GB of memory: ask for fewer at a time"
            )
        return cls(modal, workflow, generations, route, assumed_zero)

    def work(self, cells: int) -> float:
        """A rough count of the operations for a grid of this many cells."""
        wanted = self.generations.wanted
        n = math.inf if is_traced(wanted) else int(wanted[-1])
        steps = {"linear": 0, "correlated": n**3, "distilled": n + 128 * len(wanted)}
        return len(self.problem.modes.spectrum) * (cells + steps.get(self.route, n))

    def moments(self) -> Moments:
        """The wanted generators, stacked."""
        inputs = self.problem, self.workflow, self.generations
        if self.route == "correlated":
            every = memory.remembered(*inputs[:2], self.generations.length or 0)
            return jax.tree.map(lambda rows: rows[self.generations.wanted], every)
        return _ROUTES[self.route](*inputs)

    def vouch(self, value: Array, valid: Values = True) -> Array:
        """``value``, or NaN where traced input turned out to be bad or to have no theory."""
        valid = valid & self.problem.valid & self.workflow.valid() & self.generations.valid
        valid &= checks.non_negative.holds(self.problem.sigma) & (self.problem.modes.rank > 0)
        factor = jnp.where(valid, 1, jnp.nan).astype(value.dtype)
        if self.assumed_zero:  # NaN above 0, and so is its derivative at 0
            factor += 0 * jnp.sqrt(-getattr(self.workflow, self.assumed_zero)).sum()
        return value * factor


def schedule_length(workflow: Any) -> float:
    """The most generations that the workflow's schedules describe."""
    settings = [getattr(workflow, name) for name in workflow.rules]
    return min((len(setting) for setting in settings if setting.ndim), default=math.inf)


_ROUTES: dict[str, Callable[..., Moments]] = {
    "linear": stages.linear,
    "replaced": stages.replaced,
    "accumulated": stages.accumulated,
    "projected": filters.projected,
    "distilled": filters.distilled,
}


def _route(problem: Problem, workflow: Any, n: Values, tuned: Sequence[str]) -> tuple[str, str]:
    def unknown(name: str) -> bool:
        return name in tuned or is_traced(getattr(workflow, name))

    def zero(name: str) -> bool:
        return name not in workflow.rules or not (unknown(name) or getattr(workflow, name).any())

    def with_memory(what: str, name: str = "", otherwise: str = "") -> tuple[str, str]:
        """The route with memory or, past its limits, one that holds if a traced setting is 0."""
        most = memory.reach(problem.d)
        if not is_traced(n) and n.max() <= most:
            return "correlated", ""
        if name and is_traced(getattr(workflow, name)):
            return otherwise, name
        checks.concrete("n", n)
        raise NoTheoryError(f"{what} beyond n = {most} at d = {problem.d:,}")

    if workflow.shared_design:
        route = "projected" if zero("lam0") else "distilled"
        if workflow.lam0.ndim:
            return with_memory("a shared design with a schedule for lam0")
        if not zero("real_fraction"):
            return with_memory("a shared design with real rows", "real_fraction", route)
        return route, ""
    if type(workflow) is Accumulate:
        if workflow.subsample is not None:
            return with_memory("Accumulate with subsample")
        if not zero("lam0"):
            return with_memory("Accumulate with fresh designs and a ridge", "lam0", "accumulated")
        return "accumulated", ""
    plain = type(workflow) is Chain and zero("lam0") and zero("real_fraction")
    if plain and schedule_length(workflow) == math.inf and not unknown("T0"):
        d = problem.d if is_traced(problem.spectrum) else np.count_nonzero(problem.spectrum)
        return "linear" if d < workflow.T0 else "replaced", ""
    return "replaced", ""
