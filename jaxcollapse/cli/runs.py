"""``simulate`` and ``kernel``."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from .. import datasets, kernels
from ..core import checks
from ..core.features import as_features, name_of
from ..datasets.gram import features_as_gram
from ..driver import simulate
from ..driver.equivalent_problem import rows_for
from ..driver.results import record
from ..driver.results.inputs import checksum
from . import files, flags, optima, setting, theory
from .data import data_case
from .invocation import note, together
from .setting import Case

KERNELS: dict[str, Any] = {
    "rbf": kernels.RBF,
    "polynomial": kernels.Polynomial,
    "linear": kernels.Linear,
}


def linear(
    problem: flags.Linear,
    generators: flags.Generators,
    downstream: flags.Downstream,
    seeds: flags.Seeds,
    sampler: flags.Sampler,
    run: flags.Run,
    output: flags.Output,
    route: str,
) -> None:
    case = together(lambda: setting.linear(problem, generators, downstream))
    features = name_of(as_features(sampler.features or "gaussian"))
    case = dataclasses.replace(case, attrs={"features": features})
    job = partial(simulate, case.problem, case.chain, route=route, **flags.given(sampler))
    _run(job, case, seeds, run, output)


def kernel(
    source: flags.Data,
    choice: flags.Kernel,
    generators: flags.Generators,
    downstream: flags.Downstream,
    seeds: flags.Seeds,
    run: flags.Run,
    output: flags.Output,
    task: str,
) -> None:
    checks.choice("--task", task, ("simulate", "predict", "optimize"))
    function, data, case = _kernel_case(source, choice, generators, downstream)
    attrs = {"kernel": record.describe(function), "data_sha256": checksum(data)}
    case = dataclasses.replace(case, attrs=attrs)
    if task == "simulate":
        _run(
            partial(kernels.simulate, data, function, case.chain, case.sigma),
            case,
            seeds,
            run,
            output,
        )
        return
    flags.refuse(flags.given(run._replace(theory=not run.theory)), "needs --task simulate")
    largest = max(case.grid.T.max(), case.chain.T0.max())
    problem = kernels.estimate_problem(data, function, case.sigma, rows=rows_for(largest))
    note(_exponents(problem.exponents))
    case = dataclasses.replace(case, problem=problem)
    if task == "predict":
        theory.predict(case, output, seeds)
    else:
        optima.optimize(case, output, flags.unset(flags.Search), seeds, flags.unset(flags.Sampler))


def _run(
    job: Callable[..., xr.Dataset],
    case: Case,
    seeds: flags.Seeds,
    run: flags.Run,
    output: flags.Output,
) -> None:
    together(lambda: files.require_outputs(output, case.dataset(key=seeds.key or 0), sampled=True))
    result = job(
        n=case.grid.n,
        T=case.grid.T,
        lam=case.lam,
        real_fraction=case.real_fraction,
        out=output.resumable,
        overwrite=output.overwrite,
        **flags.given(seeds),
        **run._asdict(),
    )
    runs = f"seeds = {result.attrs['seeds']:,}, key = {result.attrs['key']}"
    files.deliver(result, output, [*case.heading(), runs], saved=True)


def _kernel_case(
    source: flags.Data,
    choice: flags.Kernel,
    generators: flags.Generators,
    downstream: flags.Downstream,
) -> tuple[kernels.Kernel, datasets.Data, Case]:
    settings = flags.given(choice)
    name = checks.choice("--kernel", settings.pop("kernel").lower(), (*KERNELS, "precomputed"))
    own = {field.name for field in dataclasses.fields(KERNELS[name])} if name in KERNELS else set()
    flags.refuse(settings.keys() - own, f"does not apply to --kernel {name}")
    if name in KERNELS:
        function = KERNELS[name](**settings)
        return function, *data_case(source, f"{name} kernel", generators, downstream)
    misplaced = flags.given(source).keys() & {"mnist", "scaling", "categorical"}
    flags.refuse(misplaced, f"does not apply to --kernel {name}")
    unscaled = source._replace(scaling="none")
    table, case = data_case(unscaled, f"{name} kernel", generators, downstream)
    data, lookup = features_as_gram(table, source.split_key or 0)
    return lookup, data, case


def _exponents(fit: kernels.Exponents) -> str:
    found = [
        f"{name} = {x:.3g}" for name, x in (("beta", fit.beta), ("r", fit.r)) if not np.isnan(x)
    ]
    given = f"modes {fit.ranks[0]} to {fit.ranks[1]} give {', '.join(found) or 'no exponents'}"
    return f"{given}: {fit.reason}" if fit.reason else given
