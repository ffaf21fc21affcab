"""Which workflows have a theory, and the generators' moments for those that do."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from ..model import Accumulate, Blend, Chain, Problem, Workflow, checks
from ..model.numerics import Values, is_traced
from . import fresh, shared
from .generations import Generations, generation
from .stage import Moments


class NoTheoryError(NotImplementedError, ValueError):
    """No formula was derived and confirmed for this workflow. ``simulate`` still measures it."""

    def __str__(self) -> str:
        return f"there is no theory for {self.args[0]}: measure its risk with `simulate`"


def _must_be_zero(workflow: Any) -> tuple[str, str] | None:
    """The setting that this workflow's theory needs at 0, and what any other value makes it."""
    if type(workflow) is Accumulate and not workflow.shared_design:
        return "lam0", "Accumulate with fresh designs and ridge generators (lam0 > 0)"
    if type(workflow) is Chain and workflow.shared_design:
        return "real_fraction", "a Chain with both shared_design and real_fraction"
    return None


def require_theory(workflow: Any) -> None:
    """Raise NoTheoryError unless the workflow is covered. A subclass never is."""
    checks.instance("chain", workflow, Workflow)
    if type(workflow) not in (Chain, Blend, Accumulate):
        raise NoTheoryError(f"the workflow {type(workflow).__name__}")
    if type(workflow) is Accumulate and workflow.subsample is not None:
        raise NoTheoryError("Accumulate with subsample")
    if workflow.shared_design and workflow.lam0.ndim:
        raise NoTheoryError("a shared design with a schedule for lam0")
    if limit := _must_be_zero(workflow):
        setting = getattr(workflow, limit[0])
        if not is_traced(setting) and setting.any():
            raise NoTheoryError(limit[1])


class Lineage(eqx.Module):
    """A problem, a covered workflow and the generations asked of it.

    Attributes:
        ridgeless: whether lam0 is known to be 0, which spares a shared design its contour.
    """

    problem: Problem
    workflow: Any
    generations: Generations
    ridgeless: bool = eqx.field(static=True)

    @classmethod
    def of(cls, problem: Problem, workflow: Any, n: Any, tuned: Sequence[str] = ()) -> "Lineage":
        """Check the arguments. ``tuned`` names the settings that tracers will replace."""
        checks.instance("problem", problem, Problem)
        require_theory(workflow)
        n = generation("n", n)
        if not is_traced(n):
            workflow.check(int(n.max()))
        settings = [getattr(workflow, name) for name in workflow.rules]
        most = min((len(setting) for setting in settings if setting.ndim), default=math.inf)
        generations = Generations.of(n, most, static=any(tuned) or is_traced(problem, workflow))
        ridged = "lam0" in tuned or is_traced(workflow.lam0) or workflow.lam0.any()
        return cls(problem, workflow, generations, workflow.shared_design and not ridged)

    def moments(self) -> Moments:
        """The wanted generators, stacked."""
        if self.workflow.shared_design:
            return shared.reused(self.problem, self.workflow, self.generations, self.ridgeless)
        if type(self.workflow) is Accumulate:
            return fresh.accumulated(self.problem, self.workflow, self.generations)
        return fresh.replaced(self.problem, self.workflow, self.generations)

    def vouch(self, value: Array, valid: Values = True) -> Array:
        """``value``, or NaN where traced input turned out to be bad or to have no theory."""
        valid = valid & self.problem.valid() & self.workflow.valid() & self.generations.valid
        factor = jnp.where(valid, 1, jnp.nan).astype(value.dtype)
        if limit := _must_be_zero(self.workflow):  # NaN above 0, and so is its derivative at 0
            factor += 0 * jnp.sqrt(-getattr(self.workflow, limit[0])).sum()
        return value * factor
