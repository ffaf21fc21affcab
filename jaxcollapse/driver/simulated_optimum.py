"""The best λ for the Monte Carlo mean, for problems that the asymptotics do not describe."""

import math
from typing import Any, Unpack

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from ..core import Features, StageOptions, checks
from ..core.numerics import cast
from ..descent import Optimum, minimize_ridge
from ..sources import Problem
from ..workflows import Workflow
from .execution import memory, programs
from .execution.engine import Engine
from .experiment import Options
from .results.grid import Grid
from .simulation import experiment, job_of

AT_ONCE = 8  # values of λ per pass over the seeds


def optimal_lambda_mc(
    problem: Problem,
    chain: Workflow,
    n: int,
    T: int,
    seeds: int = 100,
    key: Any = 0,
    method: str = "auto",
    *,
    real_fraction: float = 0.0,
    features: Features | str = "gaussian",
    average: bool = False,
    **stage: Unpack[StageOptions],
) -> Optimum:
    """The descent of ``optimal_lambda`` on the ``risk_mean`` that ``simulate`` would give.

    The seeds are fixed, so the objective is smooth in λ. The risk found is a little optimistic,
    as the same seeds chose λ; measure it again with another key.
    """
    options = Options(seeds, key)
    grid = Grid.of(checks.integer("n", n, checks.generation), checks.integer("T", T), 0.0)
    checks.instance("problem", problem, Problem)
    sampler: dict[str, Any] = {"method": method, "features": features, "average": average}
    job = job_of(problem, chain, grid, options, real_fraction, **sampler, **stage)
    planned = experiment(problem, job, grid)
    engine, (assess,) = Engine(planned, options), planned.assess  # planned for λ = 0, the worst
    room = memory.free_on(engine.devices)
    memory.require(2 * AT_ONCE * engine.per_seed, room, "the descent", "lower d or T")
    width = math.gcd(options.seeds, max(engine.size.width // (2 * AT_ONCE), 1))
    seed_numbers = np.arange(options.seeds, dtype=np.uint32).reshape(-1, width)
    spectrum = job.world.scale * job.world.spectrum
    low, high = spectrum[min(len(spectrum), grid.T[0]) - 1] / 1e4, 1e2 * spectrum.sum()
    points = 8 * math.ceil(math.log(high / low) / 8) + 6  # with the outposts, whole passes
    with jax.enable_x64(options.dtype == np.float64):
        inputs: Any = planned.teach, assess, np.array([low, high])
        inputs = *cast(inputs, options.dtype), engine.key, programs.stream(grid.T[0]), seed_numbers
        return jax.device_get(_descend(points, *inputs))


@eqx.filter_jit
def _descend(
    points: int,
    teach: Any,
    assess: Any,
    span: Array,
    key: Array,
    stream: Array,
    seeds: Array,
) -> Optimum:
    def over_seeds(function: Any, *columns: Any) -> Any:
        return jax.lax.map(lambda batch: jax.vmap(function)(*batch), (seeds, *columns))

    teachers = over_seeds(lambda seed: teach(programs.seed_key(key, seed, programs.TEACH)))

    def mean_risk(lam: Array) -> Array:
        stage = eqx.tree_at(lambda half: half.stage.lam, assess, lam[None])

        def risk(seed: Array, teachers: Any) -> Array:
            return stage(programs.seed_key(key, seed, stream), teachers)

        return over_seeds(risk, teachers).mean()

    return minimize_ridge(mean_risk, span[0], span[1], grid=points, batch=AT_ONCE)
