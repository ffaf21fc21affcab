"""Monte Carlo for linear regression."""

from typing import Any, Unpack

import jax
import numpy as np
import xarray as xr

from ..core import Features, Gaussian, Rademacher, Schedule, checks
from ..core.features import as_features, name_of
from ..core.numerics import is_traced
from ..sampling import tails
from ..sampling.choose import ROUTES, Planner
from ..sampling.exact.bidiagonal import ISOTROPIC_ROUTES
from ..sampling.sample import chain_length
from ..sources import Problem
from ..workflows import Workflow
from .experiment import Experiment, Options, RunOptions
from .prediction import predicted
from .results import record, storage
from .results.grid import Grid
from .run import require_room, run

FEW_SEEDS = 256  # per device: fewer leave an accelerator idle during a sequential sweep


def simulate(
    problem: Problem,
    chain: Workflow,
    n: Any,
    T: Any,
    lam: Any,
    seeds: int = 100,
    key: Any = 0,
    method: str = "auto",
    *,
    real_fraction: float = 0.0,
    features: Features | str = "gaussian",
    average: bool = False,
    route: str = "auto",
    theory: bool = True,
    **options: Unpack[RunOptions],
) -> xr.Dataset:
    """Simulate Section 3 over many seeds, for every combination of ``n``, ``T`` and ``lam``.

    Each cell has the law of the literal process, seeds are independent, and within a seed all λ
    share one data set. Seed i is the same whatever the batches, the devices and ``seeds``.

    Args:
        n: generations of relabelling; 0 is clean data.
        T: downstream sample sizes.
        lam: ridges from 0 to inf, a ``Schedule``, or any function from T to a list of ridges.
        key: an integer or a JAX key.
        method: ``auto`` for the cheapest exact sampler, or ``literal`` to draw every design.
        real_fraction: the share of downstream rows that keep their true labels.
        features: ``gaussian``, ``rademacher`` or ``student-t:DF``. The last two are always literal.
        average: take the mean over noise and chain in closed form given the design (Theorem 4.2).
        route: force the downstream solver, in place of the fastest accurate one.
        theory: also compute the prediction.
        options: ``out``, ``overwrite``, ``summary``, ``precision``, ``batch_size``, ``progress``.

    Returns:
        ``risk`` over (seed, n, T, lam), with ``risk_mean``, ``risk_stderr`` and ``theory``.
    """
    settings = Options(seeds, key, **options)
    grid = Grid.of(n, T, lam)
    require_room(grid, settings)
    choices = method, real_fraction, features, average, route, theory
    return run(experiment(problem, chain, grid, settings, *choices), settings)


def experiment(
    problem: Problem,
    chain: Workflow,
    grid: Grid,
    options: Options,
    method: str = "auto",
    real_fraction: Any = 0.0,
    features: Features | str = "gaussian",
    average: bool = False,
    route: str = "auto",
    theory: bool = True,
    platform: str | None = None,
) -> Experiment:
    """Check the arguments of ``simulate``, and plan one seed for a platform."""
    checks.instance("problem", problem, Problem)
    if is_traced(problem, chain):
        raise ValueError("problem and chain must be known values: under jit, use sample_risk")
    parts = problem.spectrum, problem.w0, problem.sigma
    problem = Problem(*(np.asarray(part, np.float64) for part in parts))
    chain_length(chain, grid.n, (1,))
    if not chain.valid():
        raise ValueError("chain holds a value that is not allowed")
    real_fraction = float(checks.fraction("real_fraction", real_fraction, (0,)))
    features = as_features(features)
    literal = checks.choice("method", method, ("auto", "literal")) == "literal"
    planner = Planner(
        problem,
        literal or features != Gaussian(),
        features,
        checks.choice("average", average, (False, True)),
        options.dtype,
        platform or jax.default_backend(),
        checks.choice("route", route, ROUTES),
        options.seeds < FEW_SEEDS * jax.device_count(),
    )
    solves = 2 if planner.spherical(chain) else len(grid.n)
    assess = planner.downstream(grid.T, grid.ridge, real_fraction, solves)
    teach = planner.generators(chain, grid.n, planar=assess[0].route in ISOTROPIC_ROUTES)
    inputs = xr.Dataset({"spectrum": ("mode", problem.spectrum), "w0": ("mode", problem.w0)})
    inputs.attrs = {
        "model": "linear",
        "sigma": float(problem.sigma),
        "chain": record.describe(chain),
        "real_fraction": real_fraction,
        "method": "literal" if planner.literal else "auto",
        "features": name_of(features),
        "average": int(average),
        "route": route,
    }
    case = problem, chain, grid.n, grid.T, grid.ridge, real_fraction

    def predict() -> Any:
        return predicted(problem, chain, grid, real_fraction) if theory else None

    infinite: tuple[Any, Any] = False, False
    if features != Rademacher():  # finitely many designs have finite moments
        averaged_chain = average and teach.sampler == "least-squares"
        infinite = (
            tails.diverges(tails.MEAN, *case),
            tails.diverges(tails.VARIANCE, *case, averaged_chain),
        )
    brief = not planner.literal and teach.sampler in (
        "none",
        "least-squares",
        "mixed-least-squares",
    )
    return Experiment(grid, teach, assess, inputs, predict, infinite[0], infinite[1], brief)


def rerun(saved: xr.Dataset | storage.PathLike, **changes: Any) -> xr.Dataset:
    """Repeat a run of ``simulate`` from its result or its file, with any arguments changed.

    ``rerun("run.nc", seeds=5000, out="run.nc")`` extends a file.
    """
    result = saved if isinstance(saved, xr.Dataset) else storage.load(saved)
    attrs = result.attrs
    if attrs.get("model") != "linear":
        raise ValueError(f"saved must be a run of simulate, not of model {attrs.get('model')!r}")
    T = np.atleast_1d(result["T"])
    ridge = result["ridge"].values.reshape(len(T), -1)
    lam: Any = dict(zip(T, ridge, strict=True)).__getitem__
    if "lam" in result.coords:
        lam = result["lam"].values
    elif "ell" in result.coords:
        lam = Schedule(result["ell"].values, result["ell"].attrs["scale"])
    arguments: dict[str, Any] = {name: attrs[name] for name in _STORED} | {
        "problem": Problem(result["spectrum"].values, result["w0"].values, attrs["sigma"]),
        "n": result["n"].values,
        "T": T,
        "lam": lam,
        "average": bool(attrs["average"]),
        "summary": bool(attrs["summary"]),
    }
    if "chain" not in changes:
        arguments["chain"] = record.restore_workflow(attrs["chain"])
    return simulate(**arguments | changes)


_STORED = "seeds", "key", "method", "real_fraction", "features", "route", "precision"
