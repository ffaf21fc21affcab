"""White designs, reduced to at most d rows.

Gaussian label noise keeps its law under any rotation of the rows. So a design Z = Q R may be
replaced by its triangular factor R, with fresh noise on R's rows, whatever the law of Z.
"""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ...core import Design, Features, Gaussian
from ...core.numerics import Values
from ...core.variates import bartlett, split, white_rows
from ...linalg import lapack
from ...linalg.products import gram


@dataclass(frozen=True)
class Factor:
    """How a stage gets its design.

    Attributes:
        kind: ``bartlett`` draws R itself. ``gram`` and ``qr`` draw the real rows, a block at a
            time, and fold them into R; ``qr`` also copes with T near or below d. ``rows`` keeps
            the real rows.
        rows: the rows of what is drawn. At least min(T, d), or T for ``rows``.
        mixed: whether some rows are real. They are then reduced apart from the others.
        singular: whether the rank may fall short of min(T, d), as it does for a few ±1 rows.
    """

    kind: Literal["bartlett", "gram", "qr", "rows"]
    rows: int
    features: Features = Gaussian()  # noqa: RUF009 - it is immutable
    block: int = 256
    mixed: bool = False
    singular: bool = False

    @property
    def triangular(self) -> bool:
        return self.kind != "rows" and not self.mixed

    def draw(self, key: PRNGKeyArray, T: Array, real_fraction: Values, d: int) -> Design:
        """A design with the same law, for every fit, as ``T`` white rows of ``d`` features."""
        T, real_fraction = jax.lax.stop_gradient((T, real_fraction))
        if self.kind == "rows":
            X = white_rows(key, (self.rows, d), T.dtype, self.features)
            return Design.of(X, T, real_fraction)
        synthetic_key, real_key = split(key)
        if not self.mixed:
            return Design.of(self._factor(synthetic_key, T, d), T)
        real = jnp.round(real_fraction * T)
        sizes = jnp.stack([T - real, real])
        keys = jnp.stack([synthetic_key, real_key])
        X = jax.lax.map(lambda part: self._factor(part[0], part[1], d), (keys, sizes)).reshape(
            -1, d
        )
        live = (jnp.arange(self.rows, dtype=T.dtype) < sizes[:, None]).ravel()
        return Design(X, live, jnp.arange(2 * self.rows) >= self.rows, T)

    def _factor(self, key: PRNGKeyArray, T: Array, d: int) -> Float[Array, "rows d"]:
        if self.kind == "bartlett":
            return bartlett(key, T, self.rows, d)

        def fold(i: Array, total: Array) -> Array:
            Z = white_rows(key, (self.block, d), T.dtype, self.features, i * self.block)
            Z = jnp.where(i * self.block + jnp.arange(self.block)[:, None] < count, Z, 0)
            if self.kind == "gram":
                return total + gram(Z)
            return lapack.r_factor(jnp.concatenate([total, Z]))[: self.rows]

        count = T.astype(jnp.int32)
        blocks = (count + self.block - 1) // self.block
        total = jax.lax.fori_loop(0, blocks, fold, jnp.zeros((self.rows, d), T.dtype))
        return lapack.cholesky(total).T if self.kind == "gram" else total
