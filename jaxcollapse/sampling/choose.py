"""The one place that chooses: for each half of a seed, the first sampler that says it applies."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ..core.numerics import Values, is_traced
from ..sources import Problem, ProblemSource
from . import generic
from .exact import bartlett, isotropic, least_squares, matrix_free
from .exact.averaged import Spherical
from .exact.whitened import Whitened
from .job import Job
from .selection import choosing

# How generators are handed on: as an estimator's own models, as whitened errors (see ``whitened``),
# or as those errors up to a rotation about w0 (see ``isotropic``).
Form = Literal["models", "errors", "compact"]
COMPILATION = 1e11  # about the arithmetic that a CPU does in the time it takes to compile a stage


class Teach(eqx.Module):
    """The first half of a seed: the generators at ``n``, in the form that the second half takes.

    Attributes:
        places: where each n is among the generators that ``sampler`` gives.
        problem, world: needed only to change the form.
    """

    sampler: Callable[[PRNGKeyArray], Any]
    places: Values
    gives: Form = eqx.field(static=True)
    takes: Form = eqx.field(static=True)
    problem: Problem | None = None
    world: Whitened | None = None

    def __call__(self, key: PRNGKeyArray) -> generic.Lineup:
        models = self.sampler(key)
        if self.gives != self.takes and not isinstance(models, Spherical):
            models = self._converted(models)
        return generic.Lineup(
            jax.tree.map(lambda x: x[self.places], models), generic.source_key(key)
        )

    def _converted(self, models: Array) -> Array:
        assert self.world is not None and self.problem is not None
        if self.takes == "models":
            return self.world.weights(self.problem, models).at[0].set(self.problem.w0)
        errors = self.world.errors(self.problem, models) if self.gives == "models" else models
        return isotropic.compacted(self.world, errors) if self.takes == "compact" else errors


class Clean(eqx.Module):
    """No generator but the truth, whose error is zero."""

    zero: Values

    def __call__(self, key: PRNGKeyArray) -> Array:
        return jnp.asarray(self.zero)


class Plan(NamedTuple):
    """One seed as pure functions: the generators, and a downstream stage for each T."""

    teach: Teach
    assess: Sequence[Callable[[PRNGKeyArray, generic.Lineup], Array]]

    @property
    def averages_chain(self) -> bool:
        """Whether the generators' χ² draws are replaced by their means."""
        sampler = self.teach.sampler
        return type(sampler) is least_squares.LeastSquares and sampler.average

    @property
    def brief(self) -> bool:
        """Whether a seed that needs little memory also needs little time."""
        return isinstance(self.teach.sampler, Clean | least_squares.LeastSquares)


def choose(job: Job) -> Plan:
    """The cheapest samplers that have the joint law of the literal process."""
    assess, takes = _downstream(job)
    if takes == "models" and (job.average or job.route != "auto") and not job.smooth:
        name = "average" if job.average else "route"
        raise ValueError(f"{name} needs plain ridge regression on a Problem")
    if job.select is not None:
        assess = [choosing(half, job.select) for half in assess]
    sampler, gives = _generators(job, takes)
    places = np.searchsorted(job.kept, job.n).astype(np.int32)
    if gives == takes:
        return Plan(Teach(sampler, places, gives, takes), assess)
    assert isinstance(job.source, ProblemSource)
    return Plan(Teach(sampler, places, gives, takes, job.source.problem, job.world), assess)


def _downstream(job: Job) -> tuple[Sequence[Any], Form]:
    if job.select == "loo":  # it needs the rows themselves
        return _row_by_row(job), "models"
    linear = job.teaching.linear or not job.last
    if linear and (stages := isotropic.downstream(job)):
        return stages, "compact"
    lazy = matrix_free.downstream(job)  # it decides for each T, and dense routes take the others
    if all(lazy):
        return lazy, "errors"
    if linear and (dense := bartlett.downstream(job)):
        return [first or second for first, second in zip(lazy, dense, strict=True)], "errors"
    if general := bartlett.general_downstream(job):
        assert isinstance(job.source, ProblemSource)
        lazy = [half and replace(half, problem=job.source.problem) for half in lazy]
        return [first or second for first, second in zip(lazy, general, strict=True)], "models"
    return _row_by_row(job), "models"


def _row_by_row(job: Job) -> list[generic.Downstream]:
    pairs = zip(job.stages, capacities(job), strict=True)
    return [generic.Downstream(job.source, job.teaching, *pair) for pair in pairs]


def _generators(job: Job, takes: Form) -> tuple[Any, Form]:
    compact = takes == "compact"
    if job.last:
        if symmetric := least_squares.generators(job, compact) or isotropic.generators(
            job, compact
        ):
            return symmetric, "compact" if compact else "errors"
        if dense := matrix_free.generators(job) or bartlett.generators(job):
            return dense, "errors"
        if general := bartlett.general_generators(job):
            return general, "models"
    elif takes != "models":
        return Clean(np.zeros((1, 1 if compact else job.world.d))), takes
    parts = job.workflow, job.kept, job.last, job.workflow.capacity(job.last)
    return generic.Generators(job.source, job.teaching, *parts), "models"


def capacities(job: Job) -> list[int]:
    """The rows that each T is padded to: a larger T's, where that costs less than compiling."""
    if is_traced(job.stage.T):
        raise ValueError("T must be a known value here: close over it, or mark it static")
    (test_rows, columns), teachers = job.source.test_shape, len(job.n)
    taught, fits = teachers * job.largest_generator, teachers * job.stage.lam.shape[1]

    def work(rows: float) -> float:
        kernel_values = (test_rows + rows + taught) * (2 * columns + 100)
        return job.seeds * rows * (kernel_values + 2 * test_rows * fits + 4 * rows**2)

    padded, capacity, wasted = {}, 0, np.inf
    for T in sorted(set(job.stage.T.tolist()), reverse=True):
        wasted += work(capacity) - work(T)
        if wasted > COMPILATION:
            capacity, wasted = int(T), 0.0
        padded[T] = capacity
    return [padded[T] for T in job.stage.T.tolist()]
