"""Gradient descent on several parameters of a workflow and of the downstream fit together."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...core import checks
from ...core.numerics import Values
from ...descent import minimize_box
from ...sources import Problem
from .. import arguments, outcomes
from ..recursions.choose import recipe_of
from ..setting import Setting
from .best_ridge import best_ridge
from .ranges import Range, ranges, setting_of


class Tuning(NamedTuple):
    """The best parameters found.

    Attributes:
        values: the optimised parameters by name.
        chain: the workflow with its best settings; with ``lam`` and ``real_fraction``, the
            arguments at which ``risk`` is the minimum.
        trajectory: each parameter, and the ``"risk"``, along the winning descent.
    """

    values: dict[str, Any]
    chain: Any
    lam: float
    real_fraction: float
    risk: float
    converged: bool
    trajectory: dict[str, np.ndarray]


def optimize(
    problem: Problem,
    chain: Any,
    n: Any,
    T: Any,
    over: str | Sequence[str] = ("lam",),
    *,
    lam: Any = None,
    real_fraction: Any = 0.0,
    bounds: Mapping[str, tuple[float, float]] | None = None,
) -> Tuning:
    """Minimise ``risk`` over the named parameters together, for one n and one T.

    The descent starts from several points of its own choice, whatever the chain's values. A
    setting that is a schedule is optimised generation by generation. Arguments must be known
    values: this function does not run under jit.

    Args:
        over: any of ``"lam"``, ``"real_fraction"`` (downstream), ``"lam0"``, ``"weight"``,
            ``"sigma0"``, ``"T0"`` and ``"chain.real_fraction"``.
        lam: the downstream ridge when ``over`` leaves it out; by default 0.
        real_fraction: the downstream share of real rows when ``over`` leaves it out.
        bounds: (low, high) by name. ``sigma0`` and ``T0`` need them. Otherwise ridges range from
            0 to inf, and shares from 0 to 1.
    """
    n = checks.integer("n", n, checks.generation)
    recipe_of(chain)
    dtype = arguments.known(problem, chain=chain, n=n, T=T, lam=lam, real_fraction=real_fraction)
    names = (over,) if isinstance(over, str) else tuple(over)
    if "lam" in names and lam is not None:
        raise ValueError("lam is given, but over also names it: leave one out")
    free = ranges(problem, chain, n, names, bounds or {}, dtype)
    fixed = {"real_fraction": checks.fraction("real_fraction", real_fraction, (0,))}
    if "lam" not in names:
        fixed["lam"] = checks.penalty("lam", arguments.ridge(0.0 if lam is None else lam, T), (0,))
    inner = _with(chain, {name: span.inner for name, span in free.items()})
    T, lam = float(checks.size("T", T, (0,))), float(fixed.get("lam", np.inf))
    setting = Setting.of(problem, inner, n, T, lam, float(fixed["real_fraction"]), tuned=True)
    settings = *arguments.staged((free, fixed), dtype), setting

    def evaluate(x: np.ndarray) -> Any:
        return _evaluate(x.astype(dtype), *settings)

    points, converged = np.zeros((1, 0)), True
    if size := sum(span.size for span in free.values()):
        points, _, converged = minimize_box(
            lambda x: evaluate(x)[:2], size, float(np.finfo(dtype).eps)
        )
    visits = [jax.device_get(evaluate(x)[2]) for x in points]
    setting.problem.accept(visits[-1])
    best = {name: np.asarray(value, float) for name, value in visits[-1].items()}
    given = {name: value for name, value in fixed.items() if name not in names}  # not rounded
    return Tuning(
        {name: best[name] if best[name].ndim else float(best[name]) for name in names},
        _with(chain, {name: best[name] for name in free}),
        float((best | given)["lam"]),
        float((best | given)["real_fraction"]),
        float(best["risk"]),
        converged and bool(best["converged"]),
        {name: np.array([visit[name] for visit in visits]) for name in (*names, "risk")},
    )


def _with(chain: Any, values: Mapping[str, Values]) -> Any:
    return chain.replace(**{setting_of(k): v for k, v in values.items() if setting_of(k)})


@jax.jit
def _evaluate(x: Array, *settings: Any) -> tuple[Array, Array, dict[str, Array]]:
    """The log risk at a point of the unit cube, its gradient, and every parameter there."""
    if len(x) == 0:
        return x, x, _log_risk(x, *settings)[1]
    differentiate = jax.jacfwd if len(x) <= 4 else jax.grad  # forward mode stores no history
    gradient, found = differentiate(_log_risk, has_aux=True)(x, *settings)
    return _log(found["risk"]), gradient, found


def _log(risk: Array) -> Array:
    return jnp.log(risk + jnp.finfo(risk.dtype).tiny)


def _log_risk(
    x: Array, free: dict[str, Range], fixed: dict[str, Array], setting: Setting
) -> tuple[Array, dict[str, Array]]:
    places = jnp.split(x, np.cumsum([span.size for span in free.values()], dtype=int))
    values = fixed | {name: free[name].at(places[i]) for i, name in enumerate(free)}
    generators = setting.moments(recipe_of(_with(setting.workflow, values)))
    stage, converged = setting.stage.replace(real_fraction=values["real_fraction"]), jnp.array(True)
    if "lam" not in values:  # at its global optimum the risk is flat in λ, so λ needs no gradient
        frozen = jax.lax.stop_gradient((dataclasses.replace(setting, stage=stage), generators))
        values["lam"], _, converged, _ = best_ridge(*frozen)
    setting = dataclasses.replace(setting, stage=stage.replace(lam=values["lam"]))
    risk = outcomes.risk(setting, generators)
    return _log(risk), values | {"risk": risk, "converged": converged & jnp.isfinite(risk)}
