"""``simulate``: Monte Carlo for any source, workflow and estimator."""

from collections.abc import Callable
from typing import Any, Unpack

import jax
import numpy as np
import xarray as xr

from ..core import Features, Gaussian, StageOptions, Synthetic, Verifier, checks
from ..core.checks import Key, Numbers
from ..core.estimator import AnyEstimator
from ..core.features import as_features
from ..core.numerics import is_traced
from ..estimators.foreign import as_estimator
from ..sampling.choose import choose
from ..sampling.job import ROUTES, Job, as_source, generations, last_stage
from ..sampling.tails import tails
from ..sources import Data, Problem
from ..workflows import Workflow
from .experiment import Experiment, Options, RunOptions
from .labelled.prediction import beside_simulation
from .results import baseline, inputs
from .results.grid import Grid
from .ridge_use import check_ridges, default_lam
from .run import require_room, run
from .sweeps import Scenario, Sweep


def simulate(
    problem: Problem | Data,
    chain: Workflow,
    n: Numbers,
    T: Numbers,
    lam: Numbers | Callable[[float], Numbers] | None = None,
    seeds: int = 100,
    key: Key = 0,
    method: str = "auto",
    *,
    real_fraction: float = 0.0,
    real_weight: float | None = None,
    synthetic: Synthetic | None = None,
    verifier: Verifier | None = None,
    estimator: AnyEstimator | None = None,
    sigma: float | None = None,
    features: Features | str = "gaussian",
    average: bool = False,
    route: str = "auto",
    theory: bool = True,
    **options: Unpack[RunOptions],
) -> xr.Dataset:
    """Simulate Section 3 over many seeds, for every combination of ``n``, ``T`` and ``lam``.

    A seed has the joint law of the literal process: one lineage of generators teaches every T,
    and each T has one data set for all n and λ. Seeds are independent, and seed i is the same
    whatever the batches, the devices and ``seeds``.

    Args:
        problem: a ``Problem``, or a data set from ``jc.datasets``.
        n: generations of relabelling; 0 is clean data.
        T: downstream sample sizes.
        lam: ridges from 0 to inf, a ``Schedule``, or any function from T to a list of ridges.
            An estimator that has no ridge needs none.
        key: an integer or a JAX key.
        method: ``auto`` for the cheapest exact sampler, or ``literal`` to draw every design.
        real_fraction: the share of downstream rows that keep their true labels.
        real_weight: their share of the loss; by default every row counts alike.
        synthetic, verifier: how the other rows differ from real ones, and who filters them.
        estimator: the downstream model: by default ridge, or on a data set RBF kernel ridge.
        sigma: on a data set, the noise added to downstream and real labels; by default none.
        features: ``gaussian``, ``rademacher`` or ``student-t:DF``. The last two are always literal.
        average: take the mean over noise and chain in closed form given the design (Theorem 4.2).
        route: force the downstream solver, in place of the fastest accurate one.
        theory: also compute the prediction.
        options: ``out``, ``overwrite``, ``summary``, ``precision``, ``batch_size``, ``progress``.

    Returns:
        ``risk`` over (seed, n, T, lam), with ``risk_mean``, ``risk_stderr`` and ``theory``.

    >>> import jaxcollapse as jc
    >>> problem, chain = jc.Problem.isotropic(d=8, sigma=0.3), jc.Chain(T0=20, sigma0=0.2)
    >>> simulate(problem, chain, n=[0, 2], T=30, lam=[1e-3, 0.1], seeds=16)["risk"].dims
    ('seed', 'n', 'T', 'lam')
    """
    settings = Options(seeds, key, **options)
    estimator = None if estimator is None else as_estimator(estimator)
    grid = Grid.of(n, T, default_lam(estimator) if lam is None else lam)
    require_room(grid, settings)
    stage = StageOptions(
        real_weight=real_weight, synthetic=synthetic, verifier=verifier, estimator=estimator
    )
    sampler: dict[str, Any] = {
        "method": method,
        "features": features,
        "average": average,
        "route": route,
    }
    job = job_of(problem, chain, grid, settings, real_fraction, sigma, **sampler, **stage)
    result = run(
        experiment(problem, job, grid, checks.choice("theory", theory, (False, True))), settings
    )
    baseline.compare(result)
    return result


def job_of(
    problem: Problem | Data,
    chain: Workflow,
    grid: Grid,
    options: Options,
    real_fraction: float = 0.0,
    sigma: float | None = None,
    *,
    method: str = "auto",
    features: Features | str = "gaussian",
    average: bool = False,
    route: str = "auto",
    **stage: Unpack[StageOptions],
) -> Job:
    """Check the arguments of ``simulate``. Its keywords become one ``Stage`` here."""
    if is_traced(problem, chain, stage):
        raise ValueError("problem and chain must be known values: under jit, use sample_risk")
    if isinstance(problem, Problem):
        problem = Problem(
            *(np.asarray(x, np.float64) for x in (problem.spectrum, problem.w0, problem.sigma))
        )
    source = as_source(problem, sigma, features)
    n = generations(chain, grid.n, (1,), source.modes)
    if not chain.valid():
        raise ValueError("chain holds a value that is not allowed")
    last = last_stage(source, grid.T.astype(np.float64), grid.ridge, real_fraction, stage)
    literal = checks.choice("method", method, ("auto", "literal")) == "literal"
    return Job(
        source,
        chain.settled(last.estimator),
        n,
        last,
        options.dtype,
        literal or as_features(features) != Gaussian(),
        checks.choice("average", average, (False, True)),
        checks.choice("route", route, ROUTES),
        jax.default_backend(),
        -(-options.seeds // jax.device_count()),
    )


def experiment(problem: Problem | Data, job: Job, grid: Grid, theory: bool = True) -> Experiment:
    """One seed's plan, with what identifies the run and what is known of its result."""
    check_ridges(job)
    plan, recorded = choose(job), inputs.of(problem, job)
    infinite_mean, least_seeds = tails(job, plan.averages_chain)

    def predict() -> xr.DataArray | None:
        if not theory or not getattr(job.source, "law", Gaussian()).has_fourth_moment:
            return None
        stage = job.stage
        parts = stage.real_weight, stage.synthetic, stage.verifier, stage.estimator
        sigma = None if isinstance(problem, Problem) else job.source.sigma
        point = Scenario(problem, job.workflow, grid, stage.real_fraction, *parts, sigma)
        if (found := beside_simulation(Sweep([point], {}, {}, {}))) is None:
            return None
        risks = np.where(infinite_mean & ~np.isnan(found.values), np.inf, found.values)
        return xr.DataArray(risks, attrs=found.attrs)

    cause = job.stage.estimator.nan_cause
    if job.dtype == np.float32:
        cause += ", or use float64"
    if job.stage.verifier or getattr(job.workflow, "verifier", None):
        cause = f"the verifier kept no row, or {cause}"
    elif job.workflow.recipe is None:
        cause = f"a size passed the workflow's capacity, or {cause}"
    on_host = job.stage.estimator.on_host or job.teaching.on_host
    return Experiment(
        grid,
        plan.teach,
        plan.assess,
        recorded,
        predict,
        infinite_mean,
        least_seeds,
        plan.brief,
        cause,
        on_host,
    )
