"""How each workflow makes a generator's labels from the truth and from its teacher."""

from typing import NamedTuple

from jaxtyping import Array

from ...workflows import Blend, Chain, at
from ..modal import ModalProblem


class Labels(NamedTuple):
    """Labels that are, on average, real × truth + (1 - real) × teacher.

    Attributes:
        noise: the variance of the label noise, averaged over the rows.
        spread: the share of the teacher's own risk that acts as more noise, because rows differ
            in who labelled them.
    """

    real: Array
    noise: Array
    spread: Array


def labels(problem: ModalProblem, workflow: Chain | Blend, m: Array) -> Labels:
    """The labels of generator ``m + 1``. A chain mixes rows; a blend mixes each row's label."""
    true, synthetic = problem.sigma**2, at(workflow.sigma0, m) ** 2
    if isinstance(workflow, Blend):
        w = at(workflow.weight, m)
        return Labels(w, w**2 * true + (1 - w) ** 2 * synthetic, 0 * w)
    p = at(workflow.real_fraction, m)
    return Labels(p, p * true + (1 - p) * synthetic, p * (1 - p))
