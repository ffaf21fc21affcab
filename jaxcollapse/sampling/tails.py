"""Where the risk's tail is so heavy that its samples cannot give a mean or an error bar.

A noisy ridgeless stage carries the inverse of a χ² with |T - d| + 1 degrees of freedom. Its mean
is infinite for |T - d| ≤ 1, and its variance for |T - d| ≤ 3. Later stages inherit that. A ridge
cuts the tail off, but the samples show this only once enough of them have reached the cut.
"""

from typing import NamedTuple

import numpy as np

from ..core import Rademacher, Stage
from ..sources import ProblemSource
from ..workflows import Recipe
from .job import Job

MEAN, VARIANCE = 1, 3  # the largest |T - d| at which each is infinite
HITS = 10  # seeds that must reach the cut, on average


class Tails(NamedTuple):
    """Over (n, T, λ): whether the mean is infinite, and the seeds that an error bar needs."""

    infinite_mean: np.ndarray
    least_seeds: np.ndarray


def tails(job: Job, averaged_chain: bool = False) -> Tails:
    """Of a user's own workflow nothing is known, so there only the downstream stage is judged."""
    # A data set and ±1 features have finitely many designs, and so finite moments.
    if not isinstance(job.source, ProblemSource) or job.source.law == Rademacher():
        return Tails(np.array(False), np.array(0.0))
    mean = _seeds(job, MEAN, MEAN) == np.inf
    return Tails(mean, _seeds(job, VARIANCE, MEAN if averaged_chain else VARIANCE))


def _seeds(job: Job, margin: int, chain_margin: int) -> np.ndarray:
    stage = job.stage.replace(T=job.stage.T[:, None])
    inherited, wrong = np.zeros(len(job.n)), np.zeros(len(job.n), bool)
    if job.last and (recipe := job.workflow.recipe):
        inherited, wrong = (found[job.n] for found in _generators(job, recipe, chain_margin))
    real = _real_share(stage)
    noisy = _noisy(job, stage) | (wrong[:, None, None] & (real > 0) & (real < 1))
    own = np.where(noisy, _own(job, stage, stage.T, margin), 0)
    return np.maximum(own, np.where((real < 1) & (stage.lam < np.inf), inherited[:, None, None], 0))


def _own(job: Job, stage: Stage, T: np.ndarray, margin: int) -> np.ndarray:
    """The seeds that one noisy stage needs: 0 if its tail is light, inf if nothing cuts it."""
    world, width = job.world, stage.estimator.projection_width
    if (not stage.estimator.is_ridge and width is None) or stage.verifier is not None:
        return np.zeros(np.broadcast(T, stage.lam).shape)
    if stage.real_weight is not None:  # rows of weight 0 are not fitted
        real = stage.real_rows
        T = np.where(stage.real_weight == 1, real, T - real * (stage.real_weight == 0))
    d = world.d if width is None else int(min(width, world.d))
    gap = abs(T - d)
    # The least eigenvalue of a white Gram matrix is below t with a chance of about
    # (T t)^((gap + 1) / 2) / (gap + 1)!, and the spectrum's harmonic mean scales it.
    with np.errstate(over="ignore", divide="ignore"):
        ridge = stage.lam / world.scale * np.mean(1 / world.spectrum[:d])
        near = np.minimum(gap, margin).astype(int)
        chance = (T * T * ridge) ** ((near + 1) / 2) / np.array([1, 2, 6, 24])[near]
        seeds = np.where(stage.lam > 0, np.minimum(HITS / chance, np.finfo(float).max), np.inf)
    return np.where((gap <= margin) & (chance < 1), seeds, 0)


def _real_share(stage: Stage) -> np.ndarray:
    """The part of the loss that true labels have."""
    if stage.real_weight is not None:
        return stage.real_weight
    return stage.real_rows / stage.T if stage.blend is None else stage.blend


def _noisy(job: Job, stage: Stage) -> np.ndarray:
    """Whether no model fits the labels exactly, even if the teacher is right."""
    real, width = _real_share(stage), stage.estimator.projection_width
    noisy = ((stage.synthetic_noise > 0) & (real < 1)) | ((job.world.sigma > 0) & (real > 0))
    if stage.synthetic is not None and stage.synthetic.shifted and stage.blend is None:
        noisy |= (real > 0) & (real < 1)
    return noisy | bool(width is not None and width < job.world.d)


def _generators(job: Job, recipe: Recipe, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """For generators 0 to n: the seeds that each needs, and whether it has any error."""
    stage, T = recipe.stage.over(job.last), recipe.fitted_rows(job.last)
    real, noisy = _real_share(stage), _noisy(job, stage)
    forgets = (real == 1) | (stage.lam == np.inf)
    # Rows labelled by different models disagree, and that acts as noise.
    disagree = (stage.blend is None) & (real > 0) & (real < 1)
    if recipe.labels != "latest":  # old labels are never forgotten
        noisy, forgets = np.logical_or.accumulate(noisy), np.zeros(job.last, bool)
        if not recipe.shared_design:
            ridged = stage.lam > 0
            disagree = (stage.T.cumsum() > T) | (np.cumsum(ridged) > ridged)
    biased = ((stage.lam > 0) | (job.world.d > T)) & job.world.signal.any()
    shifted = stage.synthetic is not None and stage.synthetic.shifted
    wrong = _inherited(noisy | biased | shifted, forgets) > 0
    own = np.where(noisy | (disagree & wrong[:-1]), _own(job, stage, T, margin), 0)
    return _inherited(own, forgets), wrong


def _inherited(own: np.ndarray, forgets: np.ndarray) -> np.ndarray:
    """The largest value since the last generator that ignored its teacher; 0 for the truth."""
    runs = np.split(own.astype(float), np.flatnonzero(forgets)) if own.any() else [own]
    return np.concatenate([[0.0], *map(np.maximum.accumulate, runs)])
