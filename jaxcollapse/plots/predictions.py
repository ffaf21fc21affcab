"""The theory that a result does not store, computed from the problem and the chain that it does."""

from typing import Any

import jax
import numpy as np
import xarray as xr

from .. import theory
from ..driver.results.grid import CELL
from ..driver.results.record import restore
from ..sources import Problem
from .cells import Cells


def precise() -> Any:
    """A context in which the theory works in float64, where the device has it."""
    return jax.enable_x64(jax.default_backend() != "tpu")


def parts(result: xr.Dataset, problem: Problem | None = None) -> xr.Dataset:
    """``bias``, ``variance``, ``collapse``, ``rho`` and their ``theory`` at the result's cells."""
    cells, (problem, chain, real) = Cells(result), _setting(result, problem)
    grid = cells["n"][:, :1, :1], cells["T"][:1, :, :1], cells["ridge"][:1]
    with precise():
        found = theory.decompose(problem, chain, *grid, real)._asdict()
        found["theory"] = theory.risk(problem, chain, *grid, real)
    return _labelled(cells, CELL, found)


def optimum(result: xr.Dataset, problem: Problem | None = None) -> xr.Dataset:
    """``lam_star``, ``risk_star`` and ``converged`` at the result's n and T."""
    cells, (problem, chain, real) = Cells(result), _setting(result, problem)
    with precise():
        best = theory.optimal_lambda(
            problem, chain, cells["n"][:, :1, 0], cells["T"][:1, :, 0], real
        )
    found = {"lam_star": best.lam, "risk_star": best.risk, "converged": best.converged}
    return _labelled(cells, CELL[:2], found)


def with_optimum(result: xr.Dataset, problem: Problem | None = None) -> xr.Dataset:
    """The result with λ*: its own, or the theory's, or with no theory the best that it tried."""
    if "lam_star" in result and "risk_star" in result:
        return result
    cells = Cells(result)
    if problem is not None or ("spectrum" in result and not np.isnan(cells["theory"]).all()):
        return result.assign(optimum(result, problem))
    risk = np.nan_to_num(cells[cells.risk], nan=np.inf, posinf=np.inf)
    ridge = np.take_along_axis(cells["ridge"], risk.argmin(-1, keepdims=True), -1)[..., 0]
    tried = {"lam_star": np.where(risk.min(-1) < np.inf, ridge, np.nan), "risk_star": risk.min(-1)}
    return result.assign(_labelled(cells, CELL[:2], tried)).assign_attrs(best="tried")


def _setting(result: xr.Dataset, problem: Problem | None) -> tuple[Problem, Any, float]:
    if problem is None:
        if "spectrum" not in result or "w0" not in result:
            raise ValueError(
                "this result does not hold its problem: in Python, pass problem=, which for a "
                "kernel run comes from kernels.estimate_problem"
            )
        problem = Problem(result["spectrum"].values, result["w0"].values, result.attrs["sigma"])
    try:
        chain = restore(result.attrs["chain"])
    except ValueError:
        raise theory.NoTheoryError("your own workflow") from None
    return problem, chain, result.attrs["real_fraction"]


def _labelled(cells: Cells, axes: tuple[str, ...], arrays: dict[str, Any]) -> xr.Dataset:
    """The arrays as variables, without the axes that a selection has taken from the result."""
    shape = [cells.sizes[axis] for axis in axes]
    found = xr.Dataset({k: (axes, np.broadcast_to(v, shape).copy()) for k, v in arrays.items()})
    return found.squeeze([axis for axis in axes if axis not in cells.result.dims])
