"""The questions that ``optimize`` answers. Each gives its answers as arrays over (n, T)."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from .. import theory
from ..driver import optimal_lambda_mc, simulate
from . import flags
from .setting import Case

Arrays = dict[str, np.ndarray]
_PARTS = "bias", "variance", "collapse"


class BestRidge:
    """The best λ of the theory, for every n and T at once."""

    tunes_lam = True

    def __init__(self, case: Case) -> None:
        self.case, self.n, self.T = case, case.grid.n, case.grid.T

    def solve(self) -> Arrays:
        """``lam_star``, ``risk_star``, and whatever else was found."""
        return {name: part[1:] for name, part in self._with_clean.items()}

    def clean_ridge(self) -> np.ndarray:
        """The best λ at n = 0, for each T."""
        return self._with_clean["lam_star"][0]

    def risk(self, ridges: np.ndarray) -> np.ndarray:
        """The risk at the settings found, for ridges over (T, λ)."""
        return self._evaluate(theory.risk, ridges)

    def curves(self, ridges: np.ndarray) -> Arrays:
        """The variables of a saved result at those ridges."""
        parts = self._evaluate(theory.decompose, ridges)
        return {"theory": self.risk(ridges), **dict(zip(_PARTS, parts, strict=False))}

    def _evaluate(self, function: Any, ridges: np.ndarray) -> np.ndarray:
        case, grid = self.case, (self.n[:, None, None], self.T[:, None], ridges)
        return np.asarray(function(case.problem, case.chain, *grid, case.real_fraction))

    @cached_property
    def _with_clean(self) -> Arrays:
        case, n = self.case, np.r_[0, self.n][:, None]
        return _named(
            *theory.optimal_lambda(case.problem, case.chain, n, self.T, case.real_fraction)[:3]
        )


class MonteCarlo(BestRidge):
    """The best λ of the simulated mean."""

    def __init__(self, case: Case, options: dict[str, Any]) -> None:
        super().__init__(case)
        self.options: dict[str, Any] = options | {"real_fraction": case.real_fraction}

    def risk(self, ridges: np.ndarray) -> np.ndarray:
        return self._simulate(ridges, theory=False)["risk_mean"].values

    def curves(self, ridges: np.ndarray) -> Arrays:
        result = self._simulate(ridges, theory=True)
        return {name: result[name].values for name in ("risk_mean", "risk_stderr", "theory")}

    def _simulate(self, ridges: np.ndarray, theory: bool) -> Any:
        lam, case = dict(zip(self.T, ridges, strict=True)).__getitem__, self.case
        return simulate(
            case.problem, case.chain, self.n, self.T, lam, theory=theory, **self.options
        )

    @cached_property
    def _with_clean(self) -> Arrays:
        case, (n, places) = self.case, np.unique(np.r_[0, self.n], return_inverse=True)
        optima = [
            optimal_lambda_mc(case.problem, case.chain, n[i], self.T[j], **self.options)[:3]
            for i, j in _cells(len(n), len(self.T))
        ]
        return _named(*(np.reshape(x, (len(n), -1))[places] for x in zip(*optima, strict=True)))


class _CellByCell(BestRidge):
    """A search that gives each cell a workflow and a real share of its own."""

    def __init__(self, case: Case, tunes_lam: bool) -> None:
        super().__init__(case)
        self.tunes_lam = tunes_lam
        self.settings: list[tuple[Any, float]] = []
        if not tunes_lam and case.grid.shape[2] > 1:
            raise ValueError("this search holds lam fixed, so --lam or --ell takes one value")

    def solve(self) -> Arrays:
        shape = len(self.n), len(self.T)
        rows = [self._solve_cell(int(self.n[i]), j) for i, j in _cells(*shape)]
        columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        return {name: part.reshape(shape + part.shape[1:]) for name, part in columns.items()}

    def _solve_cell(self, n: int, j: int) -> dict[str, Any]:
        raise NotImplementedError

    def _fixed_ridge(self, j: int) -> float | None:
        return None if self.tunes_lam else self.case.grid.ridge[j, 0]

    def _evaluate(self, function: Any, ridges: np.ndarray) -> np.ndarray:
        shape = len(self.n), len(self.T)
        cells = [
            function(self.case.problem, chain, self.n[i], self.T[j], ridges[j], real)
            for (i, j), (chain, real) in zip(np.ndindex(shape), self.settings, strict=True)
        ]
        stacked = np.moveaxis(np.asarray(cells), 0, -2)
        return stacked.reshape(*stacked.shape[:-2], *shape, -1)


class Joint(_CellByCell):
    """Several parameters together."""

    def __init__(self, case: Case, over: list[str], bounds: dict[str, Any]) -> None:
        super().__init__(case, "lam" in over)
        own = ["real_fraction0" if name == "real_fraction" else name for name in case.chain.rules]
        options = ["lam", "real_fraction", *own]
        if stray := {*over, *bounds} - set(options):
            listed = ", ".join(flags.spelled(name)[2:] for name in options)
            raise ValueError(f"this --workflow can optimise {listed}, but not {min(stray)!r}")
        self.over, self.bounds = over, {_in_library(k): ends for k, ends in bounds.items()}

    def _solve_cell(self, n: int, j: int) -> dict[str, Any]:
        case, over = self.case, [_in_library(name) for name in self.over]
        fixed = {"lam": self._fixed_ridge(j), "real_fraction": case.real_fraction}
        best = theory.optimize(
            case.problem, case.chain, n, self.T[j], over, bounds=self.bounds, **fixed
        )
        self.settings.append((best.chain, best.real_fraction))
        found = _named(best.lam, best.risk, best.converged)
        for name in filter("lam".__ne__, self.over):
            value = np.array(best.values[_in_library(name)])
            if value.ndim:  # a schedule, padded to the longest
                value = np.pad(value, (0, max(*self.n, 1) - len(value)), constant_values=np.nan)
            found[name] = value if n else np.nan * value  # on clean data they make no difference
        return found


class RealShare(_CellByCell):
    """The least share of real rows that keeps the risk under a target."""

    def __init__(self, case: Case, target: float, where: str) -> None:
        super().__init__(case, not case.lam_given)
        self.target, self.where = target, where
        if case.real_fraction:
            raise ValueError("--real-fraction does not go with --max-risk, which sets the shares")
        if where != "downstream" and np.any(getattr(case.chain, "real_fraction", 0)):
            raise ValueError(f"--real-fraction0 does not go with --where {where}, which finds it")

    def _solve_cell(self, n: int, j: int) -> dict[str, Any]:
        case, where = self.case, self.where
        cell = n, self.T[j], self._fixed_ridge(j)
        least = theory.required_real_fraction(
            case.problem, case.chain, *cell, target=self.target, where=where
        )
        share = least.real_fraction if least.feasible else 1.0
        chain = case.chain if where == "downstream" else case.chain.replace(real_fraction=share)
        self.settings.append((chain, 0.0 if where == "generators" else share))
        names = ["real_fraction"] * (where != "generators") + ["real_fraction0"] * (
            where != "downstream"
        )
        found = {"lam_star": least.lam, "risk_star": least.risk}
        return found | dict.fromkeys(names, least.real_fraction) | {"feasible": least.feasible}


def _named(lam: Any, risk: Any, converged: Any) -> Arrays:
    found = {"lam_star": lam, "risk_star": risk, "converged": converged}
    return {name: np.asarray(part) for name, part in found.items()}


def _in_library(name: str) -> str:
    return "chain.real_fraction" if name == "real_fraction0" else name


def _cells(*shape: int) -> Iterator[tuple[int, ...]]:
    console = Console(stderr=True)
    cells, quiet = list(np.ndindex(shape)), not console.is_terminal
    yield from track(cells, "searches", console=console, transient=True, disable=quiet)
