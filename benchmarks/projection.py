"""Risk over model size: ridge on random projections of many widths, beside tuned NumPy."""

from typing import NamedTuple

import numpy as np

import jaxcollapse as jc

from .peers import moments


class Job(NamedTuple):
    """Clean data, with every width and λ."""

    problem: jc.Problem
    T: int
    widths: np.ndarray
    lams: np.ndarray


def workload(quick: bool) -> Job:
    d, T, widths = (40, 300, [10, 60]) if quick else (600, 5000, np.geomspace(50, 5000, 16).round())
    return Job(jc.Problem.power_law(d, 1.5, 0.375, 0.5), T, np.array(widths), np.logspace(-4, 0, 8))


def ours(job: Job, seeds: int) -> np.ndarray:
    """The risk over (seed, width, λ)."""
    model = {"estimator": jc.estimators.Projection(job.widths[0]), "sweep": {"width": job.widths}}
    result = jc.simulate(
        job.problem, jc.Chain(1, 0), 0, job.T, job.lams, seeds, progress=False, **model
    )
    return result["risk"].isel(n=0, T=0).transpose("seed", "width", "lam").values


def tuned_numpy(job: Job, seed: int) -> np.ndarray:
    """One Gram matrix for all widths, and for each one eigh, on the smaller side, for all λ."""
    rng, problem, risks = np.random.Generator(np.random.SFC64(seed)), job.problem, []
    gram, noise = moments(problem, rng, job.T)
    right = gram @ problem.w0 + problem.sigma * noise
    for width in job.widths.astype(int):
        S = rng.standard_normal((problem.d, width)) / width**0.5
        if width > problem.d:
            S = np.linalg.cholesky(S @ S.T)
        values, basis = np.linalg.eigh(S.T @ gram @ S)
        v = (right @ S @ basis / (values + job.T * job.lams[:, None])) @ basis.T
        risks.append((v @ S.T - problem.w0) ** 2 @ problem.spectrum)
    return np.array(risks)
