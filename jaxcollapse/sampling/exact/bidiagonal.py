"""An isotropic stage in time linear in min(T, d).

Rotating rows and features turns a Gaussian design into a bidiagonal matrix of χ variables
(Dumitriu and Edelman), and the first feature, which we point along w0, is never rotated. Row i
then links coordinates i and i + 1, with weights a_i and b_i.

Eliminate the coordinates from the last to the first. The cost of coordinate i + 1 is
t u² - 2 h u, so with p = t + b², the best u_(i+1) is c - l u_i, where c = (h + b r) / p and
l = a b / p. That leaves t' = λ + a² t / p and h' = a (t r - b h) / p for coordinate i. The pivots
only add and multiply positive numbers, so they are accurate for any λ, in float32 too.
"""

from itertools import combinations_with_replacement

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ...core.variates import chi_squared
from ...linalg.routes import capped


class Bidiagonal(eqx.Module):
    """A white design over √T: k rows on k + 1 coordinates. Rows from T on are zero."""

    a: Float[Array, " k"]
    b: Float[Array, " k"]
    wide: Array  # T < d

    @classmethod
    def draw(cls, key: PRNGKeyArray, T: Array, d: int, rows: int) -> "Bidiagonal":
        """``rows`` is at least min(T, d)."""
        i = jnp.arange(rows, dtype=T.dtype)
        dof = jnp.stack([T - i, jnp.where(i < T, d - 1 - i, 0)], axis=1)
        a, b = jnp.sqrt(chi_squared(key, dof) / T).T
        return cls(a, b, d > T)

    def times(self, vectors: Float[Array, "m k+1"]) -> Float[Array, "m k"]:
        return self.a * vectors[:, :-1] + self.b * vectors[:, 1:]

    def fit(
        self, route: str, residuals: Float[Array, "m k"], signal: Array, lams: Float[Array, " lam"]
    ) -> tuple[Float[Array, "m lam"], Float[Array, "m m lam"]]:
        """The errors' part along w0, and their Gram matrix.

        ``signal`` is ‖w0‖, and goes with the first row of ``residuals``.
        """
        # For T < d a vanishing λ picks the minimum-norm fit, and nothing cancels on the way there.
        lam = capped(lams) + jnp.where(self.wide, float(jnp.finfo(lams.dtype).tiny) ** 0.5, 0)
        last = jnp.where(self.b[-1] == 0, 1, lam)  # a coordinate that no row touches stays at 0
        signals = jnp.where(jnp.arange(len(residuals)) == 0, signal, 0)[:, None]
        along, gram = ISOTROPIC_ROUTES[route](self.a, self.b, residuals, lam * signals, lam, last)
        null = lams == jnp.inf
        return jnp.where(null, -signals, along), jnp.where(null, signals * signals[:, None], gram)


def _sweep(a: Array, b: Array, r: Array, pull: Array, lam: Array, last: Array) -> tuple:
    """One pass, which stores nothing: Σ_(j≥i) u_j² is carried as G (u_i - μ)² + C.

    In that form it only ever adds squares; expanded, it would cancel badly at T = d - 1. Each
    quantity is an array of its own, as XLA fuses those far better than one stacked array.
    """
    m = range(len(r))
    pairs = list(combinations_with_replacement(m, 2))

    def row(carry: tuple, x: tuple) -> tuple[tuple, None]:
        (t, G, h, mu, C), (a, b, r) = carry, x
        inverse = 1 / (t + b * b)
        link = a * b * inverse
        grown = 1 + G * link * link
        share = G / grown
        gap = [(h[i] + b * r[i]) * inverse - mu[i] for i in m]
        C = {(i, j): C[i, j] + share * gap[i] * gap[j] for i, j in pairs}
        h = [a * (t * r[i] - b * h[i]) * inverse for i in m]
        return (lam + a * a * t * inverse, grown, h, [share * link * e for e in gap], C), None

    zero = jnp.zeros_like(last)
    start = last, zero + 1, [zero for _ in m], [zero for _ in m], dict.fromkeys(pairs, zero)
    (t, G, h, mu, C), _ = jax.lax.scan(row, start, (a, b, list(r)), reverse=True, unroll=2)
    u = (jnp.stack(h) - pull) / t
    gap = u - jnp.stack(mu)
    return u, G * gap * gap[:, None] + jnp.array([[C[min(i, j), max(i, j)] for j in m] for i in m])


def _doubling(a: Array, b: Array, r: Array, pull: Array, lam: Array, last: Array) -> tuple:
    """The same recurrences as parallel scans of depth log k, for few seeds on an accelerator."""
    a, b, r = a[:, None, None], b[:, None, None], r.T[:, :, None]

    def normalised(*entries: Array) -> tuple[Array, ...]:
        total = sum(entries)
        return tuple(entry / total for entry in entries)

    def moebius(first: tuple, then: tuple) -> tuple:
        (e, f, g, h), (p, q, r, s) = first, then
        return normalised(p * e + q * g, p * f + q * h, r * e + s * g, r * f + s * h)

    def affine(first: tuple, then: tuple) -> tuple:
        return then[0] * first[0], then[0] * first[1] + then[1]

    maps = normalised(*jnp.broadcast_arrays(lam + a * a, lam * b * b, jnp.ones_like(a), b * b))
    p, q, s, v = jax.lax.associative_scan(moebius, maps, reverse=True)
    pivots = jnp.concatenate([(p * last + q) / (s * last + v), last[None, None]])
    t = pivots[1:]
    inverse = 1 / (t + b * b)
    link = a * b * inverse
    _, h = jax.lax.associative_scan(affine, (-link, a * t * r * inverse), reverse=True)
    u = (h[0] - pull) / pivots[0]
    c = (jnp.concatenate([h[1:], jnp.zeros_like(h[:1])]) + b * r) * inverse
    slope, offset = jax.lax.associative_scan(affine, (-link, c))
    rest = slope * u + offset
    return u, u * u[:, None] + (rest[:, None] * rest[:, :, None]).sum(axis=0)


ISOTROPIC_ROUTES = {"bidiagonal": _sweep, "doubling": _doubling}
