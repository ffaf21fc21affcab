"""What becomes of ``lam`` and ``lam0`` with an estimator that needs none, or has no ridge."""

import warnings

import numpy as np

from ..core import Estimator
from ..sampling.job import Job


def default_lam(estimator: Estimator | None) -> float:
    """The ridge of a run that was given none."""
    if estimator is None or (estimator.has_ridge and estimator.needs_lam):
        raise ValueError("lam is needed: this estimator has a ridge")
    return estimator.default_lam


def check_ridges(job: Job) -> None:
    """Refuse an axis that would only repeat one fit.

    One value may pass, so that a chain and a grid can serve several estimators in a comparison.
    """
    remedy = "leave it out, and set any penalty on the estimator itself"
    unused = []
    if not job.stage.estimator.has_ridge:
        if job.stage.lam.shape[-1] > 1:
            raise ValueError(f"lam has several values, but the estimator has no ridge: {remedy}")
        if np.any(job.stage.lam):
            unused.append("lam")
    if job.last and not job.teaching.has_ridge and np.any(getattr(job.workflow, "lam0", 0)):
        unused.append("lam0")
    for name in unused:
        warnings.warn(
            f"{name} has no effect, as its estimator has no ridge: {remedy}", stacklevel=2
        )
