"""Kernel ridge whose features Φ are known: right whatever the units of their columns, or NaN.

The Gram matrix Φ Φᵀ squares the range of those units, and loses the small columns in the rounding
of the large ones. So the weights w = Φᵀ c are unknowns of their own:

    Φᵀ c - w = f        Φ w + shift c = g

A fit has f = 0 and the labels as g; its derivatives need other right-hand sides.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from ..core.numerics import matmul, poison, unbatched_on_cpu
from .fallback import unless
from .pivoted_qr import pivoted_qr
from .shifted_gram import MARGIN, Columns, Shifted, by_best_route, times

Features = Float[Array, "rows features"]
Pair = tuple[Float[Array, "features shifts targets"], Columns]


def solve(features: Features, system: Shifted, labels: Columns) -> Pair:
    """The weights w and the coefficients c. ``system`` holds the Gram matrix of ``features``."""
    count = features.shape[1]
    fixed, route = jax.lax.stop_gradient((features, system)), unbatched_on_cpu(_by_best_route)

    def equations(unknowns: Array) -> Array:
        w, c = jnp.split(unknowns, [count])
        fitted = times(features, w) + system.shifts[:, None] * c
        return jnp.concatenate([times(features.T, c) - w, fitted])

    def inverse(_: Callable, sides: Array) -> Array:
        return jnp.concatenate(route(*fixed, *jnp.split(sides, [count])))

    sides = jnp.pad(labels, ((count, 0), (0, 0), (0, 0)))
    unknowns = jax.lax.custom_linear_solve(equations, sides, inverse, symmetric=True)
    return unknowns[:count], unknowns[count:]


@jax.jit
def _by_best_route(features: Features, system: Shifted, f: Array, g: Columns) -> Pair:
    """Through the Gram matrix, which is quicker, while that keeps a third of the digits."""
    margin = float(jnp.finfo(g.dtype).eps) ** (-1 / 3)
    c = by_best_route(system, g + times(features, f), margin)
    quick = times(features.T, c) - f, c
    return unless(jnp.isfinite(c).all(), quick, lambda Phi: _by_qr(Phi, system, f, g), features)


def _by_qr(features: Features, system: Shifted, f: Array, g: Columns) -> Pair:
    """With Φ = U Rᵀ Qᵀ and w = Q z, one QR decomposition of [Rᵀ; √shift I] for each shift.

    That is indifferent to the scales of the columns of Rᵀ, which are those of Φ's.
    """
    U, B, resolved = _row_space(features, system)
    Q, R, order, rivals = pivoted_qr(B.T)
    kept = jnp.diagonal(R) != 0
    U, Q = U[:, order], Q * kept
    # A large column that repeats another leaves rounding behind, which can rival a small column.
    noise = jnp.where(kept, 10 * MARGIN * jnp.finfo(R.dtype).eps * rivals, 0)
    resolved &= (jnp.hypot(jnp.diagonal(R), jnp.sqrt(system.shifts)[:, None]) >= noise).all(1)
    regular = R + jnp.diag(~kept).astype(R.dtype)
    complete = kept.sum() == features.shape[1]

    def one(sides: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        shift, f, g = sides
        root, inner_f, inner_g = jnp.sqrt(shift), matmul(Q.T, f), matmul(U.T, g)
        stacked = jnp.block(
            [[regular.T, inner_g], [root * jnp.eye(len(R), dtype=R.dtype), -root * inner_f]]
        )
        factor = jnp.linalg.qr(stacked, mode="r")[: len(R)]
        z = solve_triangular(factor[:, : len(R)], factor[:, len(R) :])
        w = matmul(Q, z) - jnp.where(complete, 0, f - matmul(Q, inner_f))
        # Labels that no weights can fit go to c alone. Under a tiny shift they would swamp it.
        unfitted = jnp.where(shift > _least_shift(system), (g - matmul(U, inner_g)) / shift, 0)
        return w, matmul(U, solve_triangular(regular, z + inner_f)) + unfitted

    w, c = jax.lax.map(one, (system.shifts, f.swapaxes(0, 1), g.swapaxes(0, 1)))
    return poison(w.swapaxes(0, 1), resolved[:, None]), poison(c.swapaxes(0, 1), resolved[:, None])


def _least_shift(system: Shifted) -> Array:
    return jnp.finfo(system.gram.dtype).eps ** 0.5 * system.gram.trace()


def _row_space(features: Features, system: Shifted) -> tuple[Array, Array, Bool[Array, " shifts"]]:
    """Φ = U B, both zero past the rank, and the shifts for which rounding does not decide the fit.

    The rank is judged on columns of length 1, so that no unit can pass for rounding.
    """
    lengths = jnp.linalg.norm(features, axis=0)
    U, values, Vt = jnp.linalg.svd(
        features / jnp.where(lengths > 0, lengths, 1), full_matrices=False
    )
    rounding = 4 * jnp.finfo(values.dtype).eps * values[0]
    kept = (values > max(features.shape) ** 0.5 * rounding) & (jnp.arange(len(Vt)) < system.rank)
    least = jnp.where(kept, values, jnp.inf).min()

    # Values that fall by a steady factor, as those of monomials do, cannot pass from above the
    # square root of rounding to below rounding in one step. Such a step is a true null space.
    known = (kept.sum() >= system.rank) | (least**2 > 10 * max(features.shape) ** 0.5 * rounding)
    drowned = jnp.sqrt(system.shifts) > MARGIN * rounding * lengths.max()
    resolved = (known & (least > MARGIN * rounding)) | drowned
    return U * kept, (values * kept)[:, None] * Vt * lengths, resolved
