"""A kernel whose values were computed beforehand."""

import hashlib

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from ..core import checks
from ..core.numerics import Values, poison, working_dtype
from .kernel_functions import Gram, Kernel, Rows


class Precomputed(Kernel):
    """K(i, j) = gram[i, j], on rows whose one feature is their number. See ``datasets.from_gram``.

    Attributes:
        sha256: of the matrix, which a saved run records in its place.
    """

    gram: Values = eqx.field(repr=False)
    sha256: str = eqx.field(static=True)

    def __init__(self, gram: ArrayLike) -> None:
        self.gram = checks.concrete("gram", checks.finite("gram", gram, (2,)))
        self.sha256 = hashlib.sha256(np.ascontiguousarray(self.gram, "<f8").data).hexdigest()

    def __call__(self, X: Rows, Z: Rows) -> Gram:
        if X.shape[1] != 1:
            raise ValueError("a precomputed kernel needs the data that from_gram returned with it")
        i, j = jnp.asarray(X), jnp.asarray(Z).T
        gram = jnp.asarray(self.gram, working_dtype(X, Z))
        entries = gram.at[i.astype(jnp.int32), j.astype(jnp.int32)].get(mode="fill")
        return poison(entries, checks.index.holds(i) & checks.index.holds(j))
