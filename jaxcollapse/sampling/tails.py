"""Where the risk has no finite mean or variance, which no number of seeds would reveal.

A noisy ridgeless stage carries the inverse of a χ² with |T - d| + 1 degrees of freedom. Its mean
is infinite for |T - d| ≤ 1, and its variance for |T - d| ≤ 3. Later stages inherit that.
"""

import numpy as np

from ..sources import Problem
from ..workflows import Accumulate, Blend, Chain, StagedWorkflow, Workflow
from .choose import BUILT_IN

MEAN, VARIANCE = 1, 3


def diverges(
    margin: int,
    problem: Problem,
    workflow: Workflow,
    n: np.ndarray,
    T: np.ndarray,
    lam: np.ndarray,
    real_fraction: float,
    averaged_chain: bool = False,
) -> np.ndarray:
    """Whether the ``MEAN`` or the ``VARIANCE`` is infinite, over (n, T, λ).

    Of a user's own workflow nothing is known, so only the downstream stage is judged.
    """
    heavy, wrong = np.zeros((2, len(n)), bool)
    if type(workflow) in BUILT_IN and n.max() > 0:
        assert isinstance(workflow, StagedWorkflow)
        flags = _generators(MEAN if averaged_chain else margin, problem, workflow, int(n.max()))
        heavy, wrong = (flag[n] for flag in flags)
    T, real = T[:, None], np.round(real_fraction * T)[:, None]
    noisy = (problem.sigma > 0) | (wrong[:, None, None] & (real > 0) & (real < T))
    own = noisy & (lam == 0) & (abs(T - problem.rank) <= margin)
    return own | (heavy[:, None, None] & (real < T) & (lam < np.inf))


def _generators(
    margin: int, problem: Problem, workflow: StagedWorkflow, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """For generators 0 to n: whether the moment is infinite, and whether there is any error."""
    T, sigma0, lam = (workflow.over(name, n) for name in ("T0", "sigma0", "lam0"))
    real = np.zeros(n)
    if isinstance(workflow, Chain):
        real = np.round(workflow.over("real_fraction", n) * T) / T
    elif isinstance(workflow, Blend):
        real = workflow.over("weight", n)
    noisy = ((sigma0 > 0) & (real < 1)) | ((problem.sigma > 0) & (real > 0))
    forgets = (real == 1) | (lam == np.inf)
    # Rows labelled by different models disagree, and that acts as noise.
    disagree = isinstance(workflow, Chain) & (real > 0) & (real < 1)
    if isinstance(workflow, Accumulate):  # the pool forgets nothing
        noisy, forgets = np.logical_or.accumulate(noisy), np.zeros(n, bool)
        if not workflow.shared_design:
            pool = T.cumsum()
            T = np.minimum(pool, workflow.subsample or np.inf)
            disagree = (pool > T) | (np.cumsum(lam > 0) > (lam > 0))
    biased = ((lam > 0) | (problem.rank > T)) & (problem.null_risk > 0)
    wrong = _inherited(noisy | biased, forgets)
    own = (noisy | (disagree & wrong[:-1])) & (lam == 0) & (abs(T - problem.rank) <= margin)
    return _inherited(own, forgets), wrong


def _inherited(arises: np.ndarray, forgets: np.ndarray) -> np.ndarray:
    """Whether a trait has arisen since the last generator that ignored its teacher."""
    m = np.arange(1, len(arises) + 1)
    arose, forgot = np.maximum.accumulate([arises * m, forgets * m], axis=1)
    return np.pad((arose > 0) & (arose >= forgot), (1, 0))
