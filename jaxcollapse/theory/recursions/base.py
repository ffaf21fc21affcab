"""What a recursion says of itself."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from ...core.numerics import Values, is_traced, poison
from ...sources import Problem
from ...workflows import Recipe
from ..modal import ModalProblem
from ..nodes import NARROW
from ..stage import Moments
from .generations import Generations

TOLERANCE = 1e-3  # a larger relative error from rounding gives NaN


class Recursion(NamedTuple):
    """A method that gives the generators' moments.

    Attributes:
        applies: whether it holds for a problem, a recipe and the largest n (inf if traced),
            whatever their traced values turn out to be.
        moments: the wanted generators, stacked.
        work: about how many passes over the modes it makes, given the largest n.
        needs_length: whether n sets the length of a loop, given that derivatives may be wanted.
        panel: how wide a stretch of log s can share one set of nodes.
    """

    applies: Callable[[Problem, Recipe, float], bool]
    moments: Callable[[ModalProblem, Recipe, Generations], Moments]
    work: Callable[[float], float] = lambda n: n
    needs_length: Callable[[bool], bool] = lambda differentiated: differentiated
    panel: float = NARROW


def is_zero(setting: Values) -> bool:
    """Whether a setting is known to be 0. A traced one is not, so its derivative is kept."""
    return not is_traced(setting) and not setting.any()


def unless_swamped(problem: ModalProblem, moments: Moments, terms: Array) -> Moments:
    """NaN for each generator whose risk is the small difference of terms of this size."""
    rounding = 4 * jnp.finfo(terms.dtype).eps * terms
    sound = (rounding <= TOLERANCE * moments.gap(problem)) | (moments.variance == 0).all(-1)
    return moments._replace(variance=poison(moments.variance, sound[:, None]))
