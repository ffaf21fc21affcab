"""The first half of a seed: the generators."""

from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from ...core.numerics import safe_sqrt
from ...sources import Problem
from ...workflows import StagedWorkflow, Workflow
from ..literal import RowLearner
from . import least_squares
from .designs import Source
from .reduced import ReducedLearner
from .teachers import Explicit, Spherical, Teachers
from .whitened import Whitened

Sampler = Literal["none", "least-squares", "mixed-least-squares", "isotropic", "reduced", "custom"]


class Generators(eqx.Module):
    """Called with a key, gives the generators at the generations ``n``.

    Attributes:
        last: the length of the scan, at least ``max(n)``.
        sampler: a shortcut, the workflow's own steps on reduced designs, or on real rows.
        problem: needed by ``custom`` alone.
        planar: hand the errors on in the form that an isotropic stage takes.
    """

    world: Whitened
    workflow: Workflow
    n: Int[Array, " n"]
    last: int = eqx.field(static=True)
    sampler: Sampler = eqx.field(static=True)
    source: Source = eqx.field(static=True)
    route: str = eqx.field(static=True, default="qr")
    problem: Problem | None = None
    planar: bool = eqx.field(static=True, default=False)
    average: bool = eqx.field(static=True, default=False)

    def __call__(self, key: PRNGKeyArray) -> Teachers:
        teachers = jax.tree.map(lambda column: column[self.n], self._all(key))
        if self.planar and isinstance(teachers, Explicit):
            return teachers.planar(self.world)
        return teachers

    def _all(self, key: PRNGKeyArray) -> Teachers:
        world, workflow, n = self.world, self.workflow, self.last
        if self.sampler == "none":
            return Spherical(jnp.zeros(1, world.signal.dtype))
        if self.problem is not None:
            learner = RowLearner(self.problem, self.source.features, self.source.rows)
            with jax.default_matmul_precision("highest"):
                weights = workflow.generators(key, learner, n)
            errors = safe_sqrt(self.problem.spectrum) * (weights - self.problem.w0)
            return Explicit(errors[:, world.order])
        assert isinstance(workflow, StagedWorkflow)
        match self.sampler:
            case "least-squares":
                return least_squares.least_squares(key, world, workflow, n, self.average)
            case "mixed-least-squares":
                return least_squares.mixed_least_squares(key, world, workflow, n)
            case "isotropic":
                rows = self.source.rows
                return least_squares.isotropic_stages(key, world, workflow, n, self.route, rows)
        reduced = ReducedLearner(world, self.source, self.route)
        return Explicit(workflow.generators(key, reduced, n))
