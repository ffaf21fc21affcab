"""``optimize``: checks the question, and sets the answer beside other choices of λ."""

import dataclasses
from typing import Any

import numpy as np
import xarray as xr

from ..core.features import as_features, name_of
from ..driver.results.grid import CELL, Grid
from ..plots import predictions
from . import files, flags, searches, theory
from .invocation import note
from .setting import Case


def optimize(
    case: Case,
    output: flags.Output,
    search: flags.Search,
    seeds: flags.Seeds,
    sampler: flags.Sampler,
) -> None:
    finder, asked = _finder(case, search, seeds, sampler)
    if case.lam_given:
        asked["lam"] = case.grid.ridge.tolist()
    result = theory.blank(case, question=repr(asked)).drop_dims("lam")
    files.require_outputs(output, result, sampled=bool(search.monte_carlo))
    with predictions.precise():
        found = finder.solve()
        if finder.tunes_lam:
            found |= _comparisons(finder, found["risk_star"])
        if output.plot or output.resumable:
            result = result.merge(_curves(finder, found["lam_star"]), combine_attrs="override")
    if not np.all(converged := found.pop("converged", np.array(True))):
        note(f"warning: the descent did not converge in {np.sum(~converged)} rows")
        found["converged"] = converged
    axes = "n", "T", "generation"
    result = result.assign({name: (axes[: part.ndim], part) for name, part in found.items()})
    files.deliver(result, output, [*case.heading(*found), *_legend(found, search)])


def _finder(
    case: Case, search: flags.Search, seeds: flags.Seeds, sampler: flags.Sampler
) -> tuple[searches.BestRidge, dict[str, Any]]:
    asked = flags.given(search)
    over = [name.strip().replace("-", "_") for name in asked.pop("over", "lam").split(",")]
    if search.monte_carlo:
        others = asked.keys() - {"monte_carlo"} | ({"over"} if over != ["lam"] else set())
        flags.refuse(others, "does not go with --monte-carlo, which finds lam alone")
        options = flags.given(seeds) | flags.given(sampler)
        options["features"] = name_of(as_features(options.get("features", "gaussian")))
        return searches.MonteCarlo(case, options), asked | options
    flags.refuse(flags.given(sampler), "needs --monte-carlo")
    theory.note_unused(seeds)
    if search.max_risk is not None:
        flags.refuse(flags.given(search).keys() & {"over", "bounds"}, "does not go with --max-risk")
        return searches.RealShare(case, search.max_risk, search.where or "downstream"), asked
    flags.refuse(asked.keys() & {"where"}, "needs --max-risk")
    asked["over"] = over
    if over == ["lam"] and not search.bounds:
        return searches.BestRidge(case), asked
    bounds = {name.replace("-", "_"): ends for name, ends in search.bounds or []}
    return searches.Joint(case, over, bounds), asked


def _comparisons(finder: searches.BestRidge, best: np.ndarray) -> dict[str, np.ndarray]:
    """What the clean-data λ would cost, and the best of the λ that were given."""
    case, clean = finder.case, finder.clean_ridge()
    ridges = np.column_stack([clean, case.grid.ridge]) if case.lam_given else clean[:, None]
    risks = finder.risk(ridges)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(risks[..., 0] == best, 1.0, risks[..., 0] / best)
    found = {
        "lam_clean": np.broadcast_to(clean, best.shape),
        "risk_clean": risks[..., 0],
        "cost": ratio,
    }
    if case.lam_given:
        place = risks[..., 1:].argmin(-1)
        found["lam_given"] = case.grid.ridge[np.arange(len(clean)), place]
        found["risk_given"] = risks[..., 1:].min(-1)
    return found


def _curves(finder: searches.BestRidge, best: np.ndarray) -> xr.Dataset:
    """The risk over two decades either side of every optimum, to draw and to save."""
    case, inner = finder.case, best[(best > 0) & (best < np.inf)]
    scale = case.problem.spectrum.max()
    low, high = (inner.min(), inner.max()) if len(inner) else (1e-3 * scale, scale)
    ends = [end for end in (0.0, np.inf) if end in best]
    ridges = np.union1d(np.geomspace(low / 100, high * 100, 49), ends)
    grid = Grid.of(case.grid.n, case.grid.T, ridges)
    curves = {name: (CELL, values) for name, values in finder.curves(grid.ridge).items()}
    return dataclasses.replace(case, grid=grid).dataset().assign(curves)


def _legend(found: dict[str, Any], search: flags.Search) -> list[str]:
    lines = []
    if search.max_risk is not None:
        lines.append(f"the least share of real rows for a risk of at most {search.max_risk:g}")
    if search.monte_carlo:
        lines.append("risks are Monte Carlo means, on the seeds that chose lam")
    if "cost" in found:
        lines.append("lam_clean is best on clean data; here it gives risk_clean = cost x risk")
    return lines
