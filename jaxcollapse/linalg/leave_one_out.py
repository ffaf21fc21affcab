"""What a ridge fit to all the other rows misses of each label, for every shift at once.

The fitted values are H y, and row i's residual without it is (y - H y)_i / (1 - H_ii). One
decomposition of the Gram matrix gives H for every shift and every set of labels.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..core.numerics import matmul, unbatched_on_cpu
from . import lapack
from .products import gram
from .shifted_gram import Columns, Shifted, eigen_gains


class Smoother(NamedTuple):
    """The Gram matrix's eigenvectors, with 1 / (eigenvalue + shift) for those that a fit uses.

    Attributes:
        used: false on the null space, where the gain is 0. One column may serve all shifts.
        blur: how far rounding may move a row's squared length within the vectors used.
    """

    vectors: Float[Array, "rows rank"]
    gains: Float[Array, "rank shifts"]
    used: Bool[Array, "rank shifts"]
    shifts: Float[Array, " shifts"]
    blur: Float[Array, ""]

    def coefficients(self, labels: Float[Array, "m rows"]) -> Columns:
        """The c of (G + shift) c = y, without its part in the null space."""
        return self._filtered(self.gains, labels)

    def residuals(self, labels: Float[Array, "m rows"]) -> tuple[Columns, Columns]:
        """Those of the fit to all the rows, and those of each row when it is left out.

        Both y - H y and 1 - H_ii are a part that no fit reaches, plus the shift times another.
        A row that alone spans some direction lacks the first, so its shift cancels, even at 0.
        """
        used, squares = self.used.astype(labels.dtype), self.vectors**2
        y, shifts = labels.T[:, None], self.shifts[:, None]
        c, diagonal = self.coefficients(labels), matmul(squares, self.gains)[..., None]
        outside = 1 - matmul(squares, used)[..., None]
        plain = y - self._filtered(used, labels) + shifts * c
        left_out = jnp.where(
            outside <= self.blur, c / diagonal, plain / (outside + shifts * diagonal)
        )
        return jnp.where(shifts == jnp.inf, y, plain), jnp.where(shifts == jnp.inf, y, left_out)

    def _filtered(self, factors: Array, labels: Array) -> Columns:
        scaled = factors[:, :, None] * matmul(labels, self.vectors).T[:, None]
        return matmul(self.vectors, scaled.reshape(len(scaled), -1)).reshape(-1, *scaled.shape[1:])


def of_gram(system: Shifted) -> Smoother:
    """For a kernel. The gains are NaN at a shift where rounding would decide the fit."""
    infinite = system.shifts == jnp.inf
    finite = jnp.where(infinite, jnp.abs(system.gram).trace() + 1, system.shifts)
    vectors, gains, tilt = unbatched_on_cpu(eigen_gains)(system._replace(shifts=finite))
    blur = _rounding(vectors) + jnp.minimum(10 * tilt, 0.1) ** 2
    return Smoother(vectors, jnp.where(infinite, 0, gains), gains != 0, system.shifts, blur)


def of_features(
    X: Float[Array, "rows d"], shifts: Float[Array, " shifts"]
) -> tuple[Smoother, Float[Array, "rank d"], Bool[Array, ""]]:
    """Through the Gram matrix of X's shorter side.

    Also gives X in the basis of the eigenvectors, and whether this route keeps half the digits.
    """
    tall, eps = len(X) > X.shape[1], float(jnp.finfo(X.dtype).eps)
    values, vectors = lapack.eigh(gram(X) if tall else matmul(X, X.T))
    rank = jnp.minimum(X.any(axis=0).sum(), X.any(axis=1).sum())
    used = jnp.arange(len(values))[::-1] < rank
    spread = values[-1] / jnp.maximum(jnp.where(used, values, jnp.inf).min(), 0)
    if tall:
        roots = jnp.sqrt(jnp.where(used, values, 1))
        vectors, rotated = matmul(X, vectors) / roots, (vectors * roots).T
    else:
        rotated = matmul(vectors.T, X)
    return _smoother(vectors, values, used, shifts, 4 * eps * spread), rotated, spread <= eps**-0.5


def of_hard_features(X: Float[Array, "rows d"], shifts: Float[Array, " shifts"]) -> Smoother:
    """Through singular values, for columns that are dependent or of very different sizes."""
    vectors, roots = lapack.left_singular(X)
    used = roots > 4 * max(X.shape) ** 0.5 * jnp.finfo(X.dtype).eps * roots[0]
    return _smoother(vectors, roots**2, used, shifts, 0.0)


def _smoother(
    vectors: Array, values: Array, used: Array, shifts: Array, blur: Array | float
) -> Smoother:
    gains = jnp.where(used[:, None], 1 / (values[:, None] + shifts), 0)
    return Smoother(vectors, gains, used[:, None], shifts, _rounding(vectors) + blur)


def _rounding(vectors: Array) -> Array:
    return jnp.asarray(16 * len(vectors) ** 0.5 * jnp.finfo(vectors.dtype).eps, vectors.dtype)
