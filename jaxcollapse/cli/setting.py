"""From flags to the library's objects."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from .. import datasets
from ..core import Schedule, checks
from ..driver.execution import memory
from ..driver.sweeps import Sweep
from ..sources import Data, Problem
from ..workflows import Accumulate, Blend, Chain, StagedWorkflow
from . import flags, numbers

WORKFLOWS = {
    "chain": (Chain, "real_fraction0"),
    "accumulate": (Accumulate, "subsample"),
    "blend": (Blend, "weight"),
}
SIGMA, SIGMA0 = 0.1, 0.2  # the default noises, for a target of spread 1
ROW_BYTES = 1000  # of a cell, once it is a row of JSON


@dataclass(frozen=True)
class Case:
    """What a command is asked about.

    Attributes:
        problem: a ``Problem`` or a data set, and ``subject`` the same in words.
        axes: ``n``, ``T`` and ``lam``; ``lam_given`` is false if that is only the default.
        stage: the keywords of the downstream stage.
        notes: what was done to the user's data.
    """

    problem: Problem | Data | None
    chain: StagedWorkflow
    axes: dict[str, Any]
    lam_given: bool
    sigma: float
    stage: dict[str, Any]
    subject: str
    notes: tuple[str, ...] = ()

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that ``simulate``, ``predict`` and ``optimum`` share."""
        noise = {} if isinstance(self.problem, Problem) else {"sigma": self.sigma}
        return {"problem": self.problem, "chain": self.chain, **self.axes, **self.stage, **noise}

    @cached_property
    def points(self) -> Sweep:
        return Sweep.of(**self.arguments)

    def dataset(self, **attrs: Any) -> xr.Dataset:
        """The axes and the inputs, laid out as in a saved run."""
        return self.points.axes.dataset(self.points.recorded()).assign_attrs(attrs)

    def heading(self, *left_out: str) -> list[str]:
        """The settings, defaults included, to print above a table."""
        chain, first = self.chain, f"{self.subject}, sigma = {self.sigma:g}"
        if real := self.stage["real_fraction"]:
            first += f", real-fraction = {real:g}"
        names = {"chain.real_fraction" if k == "real_fraction" else k: k for k in chain.rules}
        words = [
            f"{flags.spelled(name)[2:]} = {_schedule(getattr(chain, field))}"
            for name, field in names.items()
            if name not in left_out and (field != "real_fraction" or getattr(chain, field).any())
        ]
        if chain.shared_design:
            words.append("shared design")
        if subsample := getattr(chain, "subsample", None):
            words.append(f"subsample = {subsample}")
        return [first, f"{type(chain).__name__.lower()}: {', '.join(words)}", *self.notes]


def linear(given: flags.Linear, generators: flags.Generators, down: flags.Downstream) -> Case:
    """The case of a linear problem."""
    problem, kind = _problem(given, SIGMA if down.sigma is None else down.sigma)
    return case(problem, f"{kind}, d = {problem.d:,}", generators, down)


def case(
    problem: Problem | None,
    subject: str,
    generators: flags.Generators,
    down: flags.Downstream,
    spread: float = 1.0,
) -> Case:
    """Any case. The default noises are multiples of the target's ``spread``."""
    if down.lam and down.ell:
        raise ValueError("--lam and --ell both set the ridge: give one")
    n, T, ridges = (
        list(dict.fromkeys(axis))
        for axis in (down.n, down.T or [1000], down.ell or down.lam or [1e-3])
    )
    needed = ROW_BYTES * len(n) * len(T) * len(ridges)
    memory.require(needed, memory.free_on_host(), "the table", "ask for fewer n, T or lam")
    axes = {"n": n, "T": T, "lam": Schedule(ridges) if down.ell else ridges}
    sigma0 = generators.sigma0 or [SIGMA0 * spread]
    chain = _workflow(generators._replace(T0=generators.T0 or [600], sigma0=sigma0))
    chain.check(int(checks.generation("n", n).max()))
    sigma = SIGMA * spread if down.sigma is None else down.sigma
    sigma = float(checks.non_negative("sigma", sigma))
    real = float(checks.fraction("--real-fraction", down.real_fraction))
    return Case(
        problem, chain, axes, bool(down.lam or down.ell), sigma, {"real_fraction": real}, subject
    )


def _problem(given: flags.Linear, sigma: float) -> tuple[Problem, str]:
    sources = [name for name in ("beta", "spectrum", "covariance") if name in flags.given(given)]
    if len(sources) > 1:
        raise ValueError(f"--{sources[0]} and --{sources[1]} both set the covariance: give one")
    if given.r is not None and (given.beta is None or given.w0):
        raise ValueError("--r sets the weights of a power law: it needs --beta, and no --w0")
    if not (given.spectrum or given.covariance or given.w0):
        layout = [name for name in ("header", "decimal") if getattr(given, name) is not None]
        flags.refuse(layout, "needs --spectrum, --covariance or --w0")
    read = partial(datasets.read_array, header=given.header, decimal=given.decimal)
    w0 = read(given.w0, 1).astype(float) if given.w0 else None
    if path := given.spectrum or given.covariance:
        values = read(path, 1 if given.spectrum else 2)
        if given.d not in (None, len(values)):
            raise ValueError(f"--d is {given.d}, but {path} has {len(values)} features")
        w0 = np.ones(len(values)) / np.sqrt(len(values)) if w0 is None else w0
        if given.spectrum:
            return Problem(values.astype(float), w0, sigma), "your spectrum"
        return Problem.from_covariance(values, w0, sigma), "your covariance"
    d = given.d if given.d is not None else 300 if w0 is None else len(w0)
    if given.beta is None:
        problem, kind = Problem.isotropic(d, sigma), "isotropic"
    else:
        r = 0.375 if given.r is None else given.r
        problem = Problem.power_law(d, given.beta, r, sigma)
        kind = f"power law, beta = {given.beta:g}"
        if w0 is None:
            kind += f", r = {r:g}"
    if w0 is None:
        return problem, kind
    if len(w0) != d:
        raise ValueError(f"--d is {d}, but {given.w0} has {len(w0)} weights")
    return Problem(problem.spectrum, w0, sigma), f"{kind}, your w0"


def _workflow(generators: flags.Generators) -> Any:
    settings = flags.given(generators)
    name = checks.choice("--workflow", settings.pop("workflow").lower(), tuple(WORKFLOWS))
    for other, (_, own) in WORKFLOWS.items():
        flags.refuse(settings.keys() & {own} if other != name else [], f"needs --workflow {other}")
    if name == "blend" and "weight" not in settings:
        raise ValueError("--workflow blend needs --weight, the weight of the real labels")
    if "real_fraction0" in settings:
        checks.fraction("--real-fraction0", settings["real_fraction0"])
        settings["real_fraction"] = settings.pop("real_fraction0")
    single = {k: v[0] for k, v in settings.items() if isinstance(v, list) and len(v) == 1}
    return WORKFLOWS[name][0](**settings | single)


def _schedule(setting: np.ndarray) -> str:
    if not setting.ndim:
        return f"{setting:g}"
    return f"({numbers.listed(setting.tolist(), 6)}) by generation"
