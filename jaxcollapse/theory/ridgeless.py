"""Section 4.1: the ridgeless risk at finite size, and when a model falls behind no model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..core import Schedule, checks
from ..core.checks import Numbers
from ..core.numerics import Values, is_traced, poison
from ..sources import Problem
from ..workflows import Workflow
from .estimates import settled, trusted
from .modes import no_derivative
from .prediction import decompose, risk
from .recursions.choose import NoTheoryError, choose, recipe_of
from .recursions.closed_form import CLOSED_FORM
from .recursions.generations import schedule_length
from .recursions.memory import MEMORY, reach

MOST_VALUES = 2**23  # modes times generations that one call of a search holds


def ridgeless_risk(problem: Problem, chain: Workflow, n: Numbers, T: Numbers) -> Array:
    """Theorem 4.1 at finite size: σ² d / (T - d - 1) + n σ0² d / (T0 - d - 1), exactly.

    Every fit is least squares on at least d + 2 rows, with the rank as d. Schedules, ``Blend``,
    ``Accumulate``, ``Distil`` and shared designs have their own exact sums; ``real_fraction`` and
    ``subsample`` have none.

    >>> import jaxcollapse as jc
    >>> problem, chain = jc.Problem.isotropic(300, 0.0), jc.Chain(T0=302, sigma0=0.1)
    >>> print(f"{ridgeless_risk(problem, chain, 1, 900):.1f} {risk(problem, chain, 1, 900, 0):.1f}")
    3.0 1.5
    """
    checks.instance("problem", problem, Problem)
    recipe = recipe_of(settled(problem, chain))
    d, valid = problem.rank, problem.valid()
    for name, size in ("T", checks.size("T", T)), ("T0", recipe.stage.T):
        enough = size >= d + 2
        if not is_traced(enough) and not enough.all():
            raise ValueError(f"{name} must be at least d + 2 = {d + 2}, but got {size.min():g}")
        valid = valid & (enough if name == "T" else enough.all())
    if recipe.subsample or not recipe.stage.plain:
        raise NoTheoryError("the exact finite-size risk with subsample or a general stage")
    edge: Values = 0.0
    for name, setting in ("lam0", recipe.stage.lam), ("real_fraction", recipe.stage.real_fraction):
        zero = (setting == 0).all()
        if not is_traced(zero) and not zero:
            raise NoTheoryError(f"the exact finite-size risk with {name} above 0")
        valid = valid & zero
        if is_traced(setting):  # the formula holds at 0 alone, so it has no slope there
            edge += no_derivative(setting, True).sum()
    # The inverse Wishart mean 1 / (T - d - 1) is the asymptotic one of a problem with d + 1 modes.
    xp: Any = jnp if is_traced(problem.spectrum) else np
    modes = xp.pad(problem.spectrum > 0, (0, 1), constant_values=True).astype(problem.w0.dtype)
    value = risk(Problem(modes, 0 * modes, problem.sigma), chain, n, T, 0.0)
    return poison((value + edge) * jnp.asarray(d / (d + 1), value.dtype), valid)


def null_crossing(
    problem: Problem,
    chain: Workflow,
    T: Numbers,
    lam: Numbers | Schedule = 0.0,
    *,
    horizon: int = 1000,
) -> Array:
    """The first n whose ``risk`` is above that of predicting zero; inf if there is none.

    For the paper's chain the risk is linear in n, and this solves equation (7), at any λ. Any
    other workflow is searched up to generation ``horizon``, or as far as its schedule or theory
    goes. If its risk is then still rising toward the null risk, the answer is NaN: not known.
    ``T`` and ``lam`` broadcast.

    >>> import jaxcollapse as jc
    >>> print(null_crossing(jc.Problem.isotropic(100, 0.0), jc.Chain(200, 0.3), T=1000))
    12.0
    """
    horizon = checks.integer("horizon", horizon, checks.generation)
    clean = risk(problem, chain, 0, T, lam)
    # Rounding must not make a model that is the null predictor seem worse than it.
    null = jnp.full_like(clean, problem.null_risk * (1 + 8 * jnp.finfo(clean.dtype).eps))
    recursion, _ = choose(problem, recipe_of(settled(problem, chain)), 0)
    if recursion is CLOSED_FORM:
        growth = decompose(problem, chain, 1, T, lam).collapse
        first = jnp.where(growth > 0, jnp.floor((null - clean) / growth) + 1, jnp.inf)
        first = jnp.where(clean > null, 0, first)
        last = jnp.minimum(jnp.where(first < jnp.inf, first, horizon), 10**6)
        first = trusted(poison(first, ~jnp.isnan(growth)), problem, chain, last, T, lam)
    else:
        horizon = min(horizon, reach(problem.d)) if recursion is MEMORY else horizon
        first = _search(problem, chain, T, lam, null, horizon)
    return poison(jax.lax.stop_gradient(first), ~jnp.isnan(clean))


def _search(
    problem: Problem,
    chain: Workflow,
    T: Numbers,
    lam: Numbers | Schedule,
    null: Array,
    horizon: int,
) -> Array:
    def risks(n: np.ndarray) -> Array:
        return risk(problem, chain, n.reshape(-1, *[1] * null.ndim), T, lam)

    most = schedule_length(recipe_of(chain))
    last = int(min(horizon, most))
    size = max(1, MOST_VALUES // max(problem.d, null.size))
    first = jnp.full_like(null, jnp.inf)
    for start in range(0, last + 1, size):
        values = risks(np.arange(start, min(start + size, last + 1)))
        stops = ~(values <= null)  # a risk that is not known leaves the answer unknown too
        place = stops.argmax(0)
        found = jnp.where(
            jnp.isnan(jnp.take_along_axis(values, place[None], 0)[0]), jnp.nan, start + place
        )
        first = jnp.where(stops.any(0) & (first == jnp.inf), found, first)
        if not is_traced(first) and (first != jnp.inf).all():
            return first
    if last == most:
        return first
    halfway, end = risks(np.array([last // 2, last]))
    level = end + 2000 * (end - halfway) <= null  # at its recent pace, for 1,000 more horizons
    return jnp.where(level | (first != jnp.inf), first, jnp.nan)
