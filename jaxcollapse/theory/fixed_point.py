"""The self-consistent equation (11), and the degrees of freedom (10)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core import checks
from ..core.numerics import poison
from . import arguments
from .blocks import block_size, sum_over_modes
from .modes import Shares, Split, inverse, ratio

MOST_STEPS = 2200  # a step at worst halves κ, and float64 spans 2,100 halvings
TANGENTS = 128


def kappa(spectrum: Any, T: Any, lam: Any) -> Array:
    """The effective ridge κ, which solves κ - λ = κ df1(κ) / T: equation (11).

    ``T`` and ``lam`` broadcast. At λ = 0, κ is 0 unless T is below the rank. Derivatives of any
    order are implicit. A value that did not converge is NaN.
    """
    dtype = arguments.dtype_of(spectrum, T, lam)
    spectrum = checks.non_negative("spectrum", spectrum, (1,))
    T, lam = checks.size("T", T), arguments.ridge(lam, T)
    arguments.broadcast(T=T, lam=lam)
    return _kappa(*arguments.staged((spectrum, T, lam), dtype))


@jax.jit
def _kappa(spectrum: Array, T: Array, lam: Array) -> Array:
    valid = checks.non_negative.holds(spectrum).all() & checks.size.holds(T) & (lam >= 0)
    finite = jnp.where(lam == jnp.inf, 1, lam)
    root = solve(spectrum, T, finite)
    return poison(jnp.where(lam == jnp.inf, lam, root), valid)


def degrees_of_freedom(spectrum: Any, lam: Any, order: Any = 1) -> Array:
    """df_m(λ) = Σ_j (s_j / (s_j + λ))^m, of order m: equation (10). The theory takes it at κ."""
    dtype = arguments.dtype_of(spectrum, lam)
    spectrum = checks.non_negative("spectrum", spectrum, (1,))
    lam, order = checks.penalty("lam", lam), checks.integer("order", order)
    return _degrees_of_freedom(*arguments.staged((spectrum, lam), dtype), order)


@partial(jax.jit, static_argnames="order")
def _degrees_of_freedom(spectrum: Array, lam: Array, order: int) -> Array:
    df = sum_over_modes(lambda s: Shares.of(s, lam).a ** order, spectrum, cells=lam.size)
    return poison(df, checks.non_negative.holds(spectrum).all() & (lam >= 0))


def solve(spectrum: Float[Array, " d"], T: Array, lam: Array) -> Array:
    """κ on the grid of ``T`` and a finite ``lam``, with no checks."""
    frozen = jax.lax.stop_gradient((spectrum, T, lam))
    start = _upper_bound(*frozen)
    if start.size >= max(TANGENTS, block_size(len(spectrum))):
        start = _tighten(start, *frozen)
    return implicit(iterate(start, *frozen), spectrum, T, lam)


def _tangent(kappa: Array, spectrum: Array) -> tuple[Array, Split]:
    """The tangent of κ ↦ κ df1(κ): its intercept κ (df1 - df2), and its slope df2."""

    def terms(s: Array) -> tuple[Array, Split]:
        shares = Shares.of(s, kappa)
        return shares.a * shares.b, shares.df2()

    overlap, df2 = sum_over_modes(terms, spectrum, cells=kappa.size)
    return kappa * overlap, df2


def _fixed_point(tangent: tuple[Array, Split], T: Array, lam: Array) -> Array:
    """The fixed point of κ ↦ λ + tangent(κ) / T: a step of the iteration, accelerated by Newton."""
    return (lam + tangent[0] / T) / (tangent[1].slack(T) / T)


def _tighten(bound: Array, spectrum: Array, T: Array, lam: Array) -> Array:
    """Every tangent bounds κ from above. On a large grid, a shared set saves most of the steps."""
    smallest = jnp.where(spectrum > 0, spectrum, jnp.inf).min()
    places = jnp.geomspace(
        smallest / len(spectrum), 4 * spectrum.sum(), TANGENTS, dtype=bound.dtype
    )

    def lower(bound: Array, tangent: tuple[Array, Split]) -> tuple[Array, None]:
        other = _fixed_point(tangent, T, lam)
        return jnp.where((other > 0) & (other < bound), other, bound), None

    return jax.lax.scan(lower, bound, _tangent(places, spectrum))[0]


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
        old, moving, count = state
        new = jnp.where(moving, _fixed_point(_tangent(old, spectrum), T, lam), old)
        return new, (abs(new - old) > tolerance * abs(new)) & (new != 0), count + 1

    state = start, start != 0, jnp.int32(0)
    root, moving, _ = jax.lax.while_loop(lambda s: s[1].any() & (s[2] < MOST_STEPS), step, state)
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

    def terms(s: Array, ds: Array) -> tuple[Array, Array, Split]:
        shares = Shares.of(s, kappa)
        return shares.a, jnp.where(kappa == 0, 0, shares.b**2) * ds, shares.df2()

    df1, shift, df2 = sum_over_modes(terms, spectrum, d_spectrum, cells=kappa.size)
    excess = kappa * ratio(df1, T)  # κ - λ, without the subtraction
    return kappa, (T * d_lam - excess * d_T + shift) * inverse(df2.slack(T))
