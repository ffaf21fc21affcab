"""The self-consistent equation (11), and the degrees of freedom (10)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from ..core import Schedule, checks
from ..core.numerics import Values, is_traced, poison
from . import arguments
from .blocks import block_size, sum_over_modes
from .modal import ModalProblem, out_of_range
from .modes import Modes, Split, inverse, ratio
from .nodes import NARROW

MOST_STEPS = 2200  # a step at worst halves κ, and float64 spans 2,100 halvings
TANGENTS = 128


def kappa(spectrum: ArrayLike, T: ArrayLike, lam: ArrayLike | Schedule) -> Array:
    """The effective ridge κ, which solves κ - λ = κ df1(κ) / T: equation (11).

    ``T`` and ``lam`` broadcast. At λ = 0, κ is 0 unless T is below the rank. Derivatives of any
    order are implicit. A value that did not converge is NaN.

    >>> print(f"{kappa([1.0] * 100, T=50, lam=0.0):.4f}")  # d / T - 1
    1.0000
    """
    dtype = arguments.dtype_of(spectrum, T, lam)
    T, lam = checks.size("T", T), arguments.ridge(lam, T)
    arguments.broadcast(T=T, lam=lam)
    problem = _spectrum(spectrum, lam, dtype)
    arguments.require_held(problem, dtype, T=T, lam=lam)
    problem, T, lam = arguments.staged((problem, T, lam), dtype)
    return problem.accept(_kappa(problem, T, lam))


@jax.jit
def _kappa(problem: ModalProblem, T: Array, lam: Array) -> Array:
    null = lam / problem.unit == jnp.inf
    root = solve(problem.modes, T, jnp.where(null, 1, lam / problem.unit))
    root = jnp.where(null, lam, problem.unscaled(problem.resolved(root)))
    return poison(root, problem.valid & checks.size.holds(T) & (lam >= 0))


def degrees_of_freedom(spectrum: ArrayLike, lam: ArrayLike, order: int = 1) -> Array:
    """df_m(λ) = Σ_j (s_j / (s_j + λ))^m, of order m: equation (10). The theory takes it at κ.

    >>> print(degrees_of_freedom([1.0, 3.0], lam=1.0))
    1.25
    """
    dtype = arguments.dtype_of(spectrum, lam)
    lam, order = checks.penalty("lam", lam), checks.integer("order", order)
    problem, lam = arguments.staged((_spectrum(spectrum, lam, dtype), lam), dtype)
    return problem.accept(_degrees_of_freedom(problem, lam, order))


@partial(jax.jit, static_argnames="order")
def _degrees_of_freedom(problem: ModalProblem, lam: Array, order: int) -> Array:
    level = problem.resolved(lam / problem.unit)
    df = sum_over_modes(
        lambda m: m.number * m.shares(level).a ** order, problem.modes, cells=lam.size
    )
    return poison(df, problem.valid & (lam >= 0))


def _spectrum(spectrum: ArrayLike, lam: Values, dtype: np.dtype) -> ModalProblem:
    """A problem with no labels. These results scale with λ, so every known λ must be held."""
    values, limits = checks.non_negative("spectrum", spectrum, (1,)), np.finfo(dtype)
    problem = ModalProblem.of(values, np.zeros(len(values)), np.zeros(()), dtype, NARROW)
    if not is_traced(lam):
        finite = lam[(lam > 0) & (lam < np.inf)]
        if (lost := (finite < limits.tiny * max(problem.unit, 1)) | (finite > limits.max)).any():
            raise out_of_range(f"lam = {finite[lost][0]:g}", dtype)
    return problem


def solve(modes: Modes, T: Array, lam: Array, above: Array | None = None) -> Array:
    """κ on the grid of ``T`` and a finite ``lam``, with no checks. ``above`` may bound it."""
    frozen = jax.lax.stop_gradient((modes, T, lam))
    start = _upper_bound(*frozen)
    if above is not None:
        start = jnp.minimum(start, jax.lax.stop_gradient(above))
    elif start.size >= max(TANGENTS, block_size(len(modes.spectrum))):
        start = _tighten(start, *frozen)
    return implicit(iterate(start, *frozen), modes, T, lam)


def _tangent(kappa: Array, modes: Modes) -> tuple[Array, Split]:
    """The tangent of κ ↦ κ df1(κ): its intercept κ (df1 - df2), and its slope df2."""

    def terms(mode: Modes) -> tuple[Array, Split]:
        shares = mode.shares(kappa)
        return mode.number * shares.a * shares.b, mode.df2(shares)

    overlap, df2 = sum_over_modes(terms, modes, cells=kappa.size)
    return kappa * overlap, df2


def _fixed_point(tangent: tuple[Array, Split], T: Array, lam: Array) -> Array:
    """The fixed point of κ ↦ λ + tangent(κ) / T: a step of the iteration, accelerated by Newton."""
    return (lam + tangent[0] / T) / (tangent[1].slack(T) / T)


def _tighten(bound: Array, modes: Modes, T: Array, lam: Array) -> Array:
    """Every tangent bounds κ from above. On a large grid, a shared set saves most of the steps."""
    ends = jnp.log(modes.smallest / modes.rank), jnp.log(4 * modes.trace)
    places = jnp.exp(jnp.linspace(*ends, TANGENTS, dtype=bound.dtype))

    def lower(bound: Array, tangent: tuple[Array, Split]) -> tuple[Array, None]:
        other = _fixed_point(tangent, T, lam)
        return jnp.where((other > 0) & (other < bound), other, bound), None

    return jax.lax.scan(lower, bound, _tangent(places, modes))[0]


def _upper_bound(modes: Modes, T: Array, lam: Array) -> Array:
    """Equation (12) at the mean eigenvalue, which by Jensen's inequality is at least κ."""
    rank = modes.rank
    mean = modes.trace / jnp.maximum(rank, 1)
    half, cross = (lam - mean * ((T - rank) / T)) / 2, jnp.sqrt(lam) * jnp.sqrt(mean)
    radius = jnp.hypot(half, cross)
    return jnp.where(half >= 0, half + radius, cross * (cross / (radius - half)))


def iterate(start: Array, modes: Modes, T: Array, lam: Array) -> Array:
    """The map is concave, so the steps fall monotonically from above to the root."""
    tolerance = float(jnp.finfo(start.dtype).eps) ** 0.5  # a step leaves an error of its square

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        old, moving, count = state
        new = jnp.where(moving, _fixed_point(_tangent(old, modes), T, lam), old)
        return new, (abs(new - old) > tolerance * abs(new)) & (new != 0), count + 1

    state = start, start != 0, jnp.int32(0)
    root, moving, _ = jax.lax.while_loop(lambda s: s[1].any() & (s[2] < MOST_STEPS), step, state)
    return jnp.where(moving, jnp.nan, root)


@jax.custom_jvp
def implicit(root: Array, modes: Modes, T: Array, lam: Array) -> Array:
    """A root of (11), real or complex, as a differentiable function of the other arguments."""
    return root


@implicit.defjvp
def _implicit_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """(T - df2) dκ = T dλ - (κ - λ) dT + Σ_j b_j² ds_j."""
    (_, modes, T, _), (_, d_modes, d_T, d_lam) = primals, tangents
    kappa = implicit(*primals)

    def terms(mode: Modes, ds: Array) -> tuple[Array, Array, Split]:
        shares = mode.shares(kappa)
        shift = jnp.where(kappa == 0, 0, shares.b**2) * ds
        return mode.number * shares.a, mode.number * shift, mode.df2(shares)

    df1, shift, df2 = sum_over_modes(terms, modes, d_modes.spectrum, cells=kappa.size)
    excess = kappa * ratio(df1, T)  # κ - λ, without the subtraction
    return kappa, (T * d_lam - excess * d_T + shift) * inverse(df2.slack(T))
