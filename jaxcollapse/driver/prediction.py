"""The ``theory`` that a result carries."""

import warnings
from typing import Any

from .. import theory
from ..sources import Problem
from ..workflows import Workflow
from .results.grid import Grid


def predicted(problem: Problem, chain: Workflow, grid: Grid, real_fraction: Any) -> Any:
    """The risk over a grid, or None. A run never fails for want of a prediction."""
    n, T = grid.n[:, None, None], grid.T[:, None]
    try:
        return theory.risk(problem, chain, n, T, grid.ridge, real_fraction)
    except theory.NoTheoryError:
        return None
    except ValueError as error:  # past the theory's limits
        warnings.warn(f"the run has no prediction: {error}", RuntimeWarning, stacklevel=2)
        return None
