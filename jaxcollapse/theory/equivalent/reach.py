"""How far an estimate can be trusted: its error against fits that were judged on held-out rows."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...core.numerics import Values
from .held_out import Curves

UNKNOWN = 1e3  # the error where nothing was measured, and the most that is recorded
STRETCH = 2  # the largest size that was measured speaks for this many times its rows


class Reach(NamedTuple):
    """A table over sample sizes and ridges, from which the error of any stage is read.

    Attributes:
        log_T, log_lam: the table's axes.
        odds: the logarithm of the measured variance over the measured bias.
        missed: the relative error of the estimate's bias, and of its variance.
        stderr: the relative standard errors of the measurements.
        finest: the least ridge that sizes past the table may have. Below it, they would learn
            modes that no measured fit could.
        complete: no eigenvalue was lost in rounding, so the least ridge speaks for those below.
        pool: the number of rows that the stages draw from.
    """

    log_T: Float[np.ndarray, " T"]
    log_lam: Float[np.ndarray, " lam"]
    odds: Float[np.ndarray, "T lam"]
    missed: Float[np.ndarray, "2 T lam"]
    stderr: Float[np.ndarray, "2 T lam"]
    finest: np.ndarray
    complete: np.ndarray
    pool: np.ndarray

    @classmethod
    def of(
        cls, curves: Curves, predicted: np.ndarray, finest: float, complete: bool, pool: int
    ) -> "Reach":
        """``predicted`` is the estimate's version of ``curves.means``."""
        means = np.maximum(curves.means, 1e-150)
        missed = np.clip((predicted - curves.means) / means, -1, UNKNOWN)
        table = np.log(means[1] / means[0]), missed, curves.stderr / means
        limits = np.array(float(finest)), np.array(complete), np.array(float(pool))
        return cls(np.log(curves.T), np.log(curves.lam), *table, *limits)


@jax.jit
def stage_error(reach: Reach, T: Values, lam: Values, noise: Values) -> Array:
    """The relative error in the risk of a fit whose labels have this noise variance."""
    beyond = jnp.clip(T / jnp.exp(reach.log_T[-1]), 1, STRETCH)
    log_lam = jnp.log(lam / beyond)
    neighbours = _neighbours(reach.log_T, jnp.log(T)), _neighbours(reach.log_lam, log_lam)
    error = jnp.zeros((), log_lam.dtype)
    for (i, row_weight), (j, column_weight) in itertools.product(*neighbours):
        share = jax.nn.sigmoid(reach.odds[i, j] + jnp.log(noise))  # the variance's, of the risk
        missed = (1 - share) * reach.missed[0, i, j] + share * reach.missed[1, i, j]
        stderr = jnp.hypot((1 - share) * reach.stderr[0, i, j], share * reach.stderr[1, i, j])
        error += row_weight * column_weight * (abs(missed) + stderr / 2)
    resolved = reach.complete | (log_lam >= reach.log_lam[0])
    measured = resolved & ((beyond < STRETCH) | (lam >= reach.finest))
    return jnp.where(measured, error, UNKNOWN)


def _neighbours(axis: Values, value: Array) -> list[tuple[Array, Array]]:
    """The places on either side of a value, each with its weight in a linear interpolation."""
    place = jnp.interp(value, axis, jnp.arange(len(axis), dtype=axis.dtype))
    below = jnp.minimum(place.astype(jnp.int32), len(axis) - 2)
    return [(below, below + 1 - place), (below + 1, place - below)]
