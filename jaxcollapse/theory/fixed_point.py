"""The self-consistent equation (11), and the degrees of freedom (10)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..model import checks
from ..model.numerics import cast, poison
from . import arguments
from .blocks import over_cells
from .modes import Shares, ratio

MOST_STEPS = 2200  # a step at worst halves κ, and float64 spans 2,100 halvings


def kappa(spectrum: Any, T: Any, lam: Any) -> Array:
    """The effective ridge κ, which solves κ - λ = κ df1(κ) / T: equation (11).

    ``T`` and ``lam`` broadcast. At λ = 0, κ is 0 unless T is below the rank. Derivatives of any
    order are implicit. A value that did not converge is NaN.
    """
    dtype = arguments.dtype_of(spectrum, T, lam)
    spectrum = checks.non_negative("spectrum", spectrum, (1,))
    T, lam = checks.size("T", T), arguments.ridge(lam, T)
    arguments.broadcast(T=T, lam=lam)
    return _kappa(spectrum, T, lam, dtype)


@partial(jax.jit, static_argnames="dtype")
def _kappa(spectrum: Array, T: Array, lam: Array, dtype: Any) -> Array:
    spectrum, T, lam = cast((spectrum, T, lam), dtype)
    valid = checks.non_negative.holds(spectrum).all() & checks.size.holds(T) & (lam >= 0)
    finite = jnp.where(lam == jnp.inf, 1, lam)
    root = solve(spectrum, T, finite)
    return poison(jnp.where(lam == jnp.inf, lam, root), valid)


def degrees_of_freedom(spectrum: Any, lam: Any, order: Any = 1) -> Array:
    """df_m(λ) = Σ_j (s_j / (s_j + λ))^m, of order m: equation (10). The theory takes it at κ."""
    dtype = arguments.dtype_of(spectrum, lam)
    spectrum = checks.non_negative("spectrum", spectrum, (1,))
    lam, order = checks.penalty("lam", lam), checks.integer("order", order)
    return _degrees_of_freedom(spectrum, lam, order, dtype)


@partial(jax.jit, static_argnames=("order", "dtype"))
def _degrees_of_freedom(spectrum: Array, lam: Array, order: int, dtype: Any) -> Array:
    spectrum, lam = cast((spectrum, lam), dtype)
    df = over_cells(lambda x: (Shares.of(spectrum, x).a ** order).sum(), lam, width=len(spectrum))
    return poison(df, checks.non_negative.holds(spectrum).all() & (lam >= 0))


def solve(spectrum: Float[Array, " d"], T: Array, lam: Array) -> Array:
    """κ on the grid of ``T`` and a finite ``lam``, with no checks."""
    start = _upper_bound(*jax.lax.stop_gradient((spectrum, T, lam)))

    def cell(start: Array, T: Array, lam: Array) -> Array:
        root = iterate(start, *jax.lax.stop_gradient((spectrum, T, lam)))
        return implicit(root, spectrum, T, lam)

    return over_cells(cell, start, T, lam, width=len(spectrum))


def _newton_step(kappa: Array, spectrum: Array, T: Array, lam: Array) -> Array:
    """The map κ ↦ λ + κ df1 / T, accelerated: the fixed point of its tangent at ``kappa``."""
    shares = Shares.of(spectrum, kappa)
    return (lam + kappa * ((shares.a * shares.b).sum(-1) / T)) / (shares.slack(T) / T)


def _upper_bound(spectrum: Array, T: Array, lam: Array) -> Array:
    """Equation (12) at the mean eigenvalue, which by Jensen's inequality is at least κ."""
    rank = (spectrum > 0).sum(dtype=T.dtype)
    mean = spectrum.sum() / jnp.maximum(rank, 1)
    half, cross = (lam - mean * ((T - rank) / T)) / 2, jnp.sqrt(lam) * jnp.sqrt(mean)
    radius = jnp.hypot(half, cross)
    return jnp.where(half >= 0, half + radius, cross * (cross / (radius - half)))


def iterate(start: Array, spectrum: Array, T: Array, lam: Array) -> Array:
    """The map is concave, so the steps fall monotonically from above to the root."""
    tolerance = float(jnp.finfo(start.dtype).eps) ** 0.5  # a step leaves an error of its square

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        old, _, count = state
        new = _newton_step(old, spectrum, T, lam)
        return new, (abs(new - old) > tolerance * abs(new)) & (new != 0), count + 1

    state = start, start != 0, jnp.int32(0)
    root, moving, _ = jax.lax.while_loop(lambda s: s[1] & (s[2] < MOST_STEPS), step, state)
    return jnp.where(moving, jnp.nan, root)


@jax.custom_jvp
def implicit(root: Array, spectrum: Array, T: Array, lam: Array) -> Array:
    """A root of (11), real or complex, as a differentiable function of the other arguments."""
    return root


@implicit.defjvp
def _implicit_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """(T - df2) dκ = T dλ - (κ - λ) dT + Σ_j b_j² ds_j."""
    (_, spectrum, T, _), (_, d_spectrum, d_T, d_lam) = primals, tangents
    kappa = implicit(*primals)
    shares = Shares.of(spectrum, kappa)
    missed = jnp.where(kappa == 0, 0, shares.b)
    excess = kappa * ratio(shares.a.sum(), T)  # κ - λ, without the subtraction
    pull = T * d_lam - excess * d_T + (missed * missed * d_spectrum).sum()
    return kappa, pull * ratio(jnp.ones_like(T), shares.slack(T))
