"""From flags to the library's objects."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from .. import datasets
from ..core import Schedule, checks
from ..driver.execution import memory
from ..driver.results import record
from ..driver.results.grid import Grid
from ..sources import Problem
from ..workflows import Accumulate, Blend, Chain
from . import flags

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
        problem: None for a kernel simulation.
        lam: as ``simulate`` takes it; ``lam_given`` is false if it is only the default.
        subject: the problem in words, and ``attrs`` what else identifies it in a file.
        notes: what was done to the user's data.
    """

    problem: Any
    chain: Any
    grid: Grid
    lam: Any
    lam_given: bool
    sigma: float
    real_fraction: float
    subject: str
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def dataset(self, **attrs: Any) -> xr.Dataset:
        """The axes and the inputs, laid out as in a saved run."""
        inputs = {}
        if self.problem is not None:
            inputs = {name: ("mode", getattr(self.problem, name)) for name in ("spectrum", "w0")}
        shared = {"sigma": self.sigma, "real_fraction": self.real_fraction}
        described = {"chain": record.describe(self.chain)} | shared | self.attrs
        return self.grid.dataset().assign(inputs).assign_attrs(described | attrs)

    def heading(self, *left_out: str) -> list[str]:
        """The settings, defaults included, to print above a table."""
        chain, real = self.chain, f", real-fraction = {self.real_fraction:g}"
        names = {"real_fraction0" if k == "real_fraction" else k: k for k in chain.rules}
        words = [
            f"{flags.spelled(flag)[2:]} = {_schedule(getattr(chain, name))}"
            for flag, name in names.items()
            if flag not in left_out and (flag != "real_fraction0" or chain.real_fraction.any())
        ]
        words += ["shared design"] * chain.shared_design
        if getattr(chain, "subsample", None):
            words.append(f"subsample = {chain.subsample}")
        return [
            f"{self.subject}, sigma = {self.sigma:g}" + real * bool(self.real_fraction),
            f"{type(chain).__name__.lower()}: {', '.join(words)}",
            *self.notes,
        ]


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
    lam = Schedule(ridges) if down.ell else ridges
    grid = Grid.of(n, T, lam)
    sigma0 = generators.sigma0 or [SIGMA0 * spread]
    chain = _workflow(generators._replace(T0=generators.T0 or [600], sigma0=sigma0))
    chain.check(int(grid.n.max()))
    sigma = SIGMA * spread if down.sigma is None else down.sigma
    sigma = float(checks.non_negative("sigma", sigma))
    real = float(checks.fraction("--real-fraction", down.real_fraction))
    return Case(problem, chain, grid, lam, bool(down.lam or down.ell), sigma, real, subject)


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
        kind = f"power law, beta = {given.beta:g}" + f", r = {r:g}" * (w0 is None)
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
    shown = [f"{value:g}" for value in setting[:6]] + ["..."] * (len(setting) > 6)
    return f"({', '.join(shown)}) by generation"
