"""Whether an estimate can predict a whole run: its generators, its last fit, and their overlap."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from ...core.numerics import Values, is_traced
from ...sources import Problem
from ...workflows import StagedWorkflow
from ..prediction import risk
from .reach import Reach, stage_error

TOLERANCE = 0.2  # the relative error past which no prediction is given
DRIFT = 0.05  # what a generation on the very rows of the last can change, where no theory says

CAUSES = (
    "fits of that T and lam are not reproduced on held-out rows (try a larger lam)",
    "the generators' fits are not reproduced on held-out rows (try a larger lam0)",
    "the generators draw the same rows too often (try a smaller T0 or n)",
)


class Verdict(NamedTuple):
    """The relative error to expect of each cell's prediction, by its cause.

    Attributes:
        downstream, generators: from the estimate's misfit at those stages.
        overlap: from the rows that the generators share, which the theory takes as new.
    """

    downstream: Array
    generators: Array
    overlap: Array

    @classmethod
    def of(
        cls,
        problem: Problem,
        reach: Reach,
        chain: StagedWorkflow,
        n: Values,
        T: Values,
        lam: Values,
    ) -> "Verdict":
        """``n``, ``T`` and ``lam`` broadcast. ``problem`` must not judge itself."""
        noise = problem.sigma**2
        overlap = _overlap(problem, reach, chain, n, T, lam)
        errors = stage_error(reach, T, lam, noise), _generators(reach, chain, n), overlap
        return cls(*jax.lax.stop_gradient(jnp.broadcast_arrays(*errors)))

    @property
    def trusted(self) -> Bool[Array, "..."]:
        """Where the prediction stands."""
        return jnp.maximum(self.downstream, self.generators) + self.overlap < TOLERANCE

    @property
    def reason(self) -> str:
        """Why the other cells have none, in one sentence; empty if all have one."""
        declined = ~np.asarray(self.trusted)
        counts = np.bincount(np.argmax(self, axis=0)[declined], minlength=len(CAUSES))
        causes = [f"in {k}, {cause}" for k, cause in zip(counts, CAUSES, strict=True) if k]
        if not causes:
            return ""
        cells = f"{declined.sum()} of {declined.size} cells"
        return f"theory is NaN in {cells}, which are beyond the estimate's reach: " + "; ".join(
            causes
        )


def _generators(reach: Reach, chain: StagedWorkflow, n: Values) -> Array:
    """The worst error among the first n generators' fits. Their noise adds up."""
    T0, lam0, sigma0 = jnp.broadcast_arrays(*map(jnp.atleast_1d, _schedules(chain)))
    n = jnp.asarray(n)[..., None]
    error = stage_error(reach, T0, lam0, n * sigma0**2)
    recipe = chain.recipe
    if recipe and recipe.labels == "pooled" and not recipe.shared_design:  # its fits grow
        rows = jnp.minimum(n * T0, recipe.subsample or jnp.inf)
        error = jnp.maximum(error, stage_error(reach, jnp.maximum(rows, 1), lam0, sigma0**2))
    return jnp.where(jnp.arange(len(T0)) < n, error, 0).max(-1)


def _schedules(chain: StagedWorkflow) -> list[Values]:
    """T0, lam0 and sigma0, with any schedules cut to the shortest."""
    settings = chain.T0, chain.lam0, chain.sigma0
    length = min((len(setting) for setting in settings if setting.ndim), default=1)
    return [setting[:length] if setting.ndim else setting for setting in settings]


def _overlap(
    problem: Problem, reach: Reach, chain: StagedWorkflow, n: Values, T: Values, lam: Values
) -> Array:
    """Two generators have T0 / pool of their rows in common.

    That moves the risk about that share of the way from fresh designs to one shared design.
    """
    share = (jnp if is_traced(chain) else np).minimum(chain.T0.max() / reach.pool, 1)
    bound = DRIFT * share * (n - 1) * (n > 1) * (not chain.shared_design)
    if not is_traced(bound) and bound.max() < TOLERANCE / 10:
        return bound
    try:
        shared = risk(problem, chain.replace(shared_design=True), n, T, lam)
    except ValueError:  # these settings do not go with a shared design, or have no theory with one
        return bound
    fresh = risk(problem, chain, n, T, lam)
    drift = share * jnp.where(shared == fresh, 0, abs(shared / fresh - 1))
    return jnp.where(jnp.isnan(drift), bound, drift)
