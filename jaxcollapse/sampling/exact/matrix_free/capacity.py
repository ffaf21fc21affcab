"""The static sizes of a solve."""

from dataclasses import dataclass

import numpy as np
from jax.typing import DTypeLike

COLUMNS = 8  # in a team, if there are that many: enough for a fast matrix product


def tolerance(dtype: DTypeLike) -> float:
    """The aim for a fit's relative error. Its risk is then right to 1e-8, or 1e-5 in float32."""
    return 2e-9 if np.dtype(dtype) == np.float64 else 3e-6


@dataclass(frozen=True)
class Capacity:
    """The room for a solve. Time follows the rows that it uses, and the room changes no draw.

    Attributes:
        rows: for each group's factor. A solve that needs more gives NaN.
        direct: near the threshold, draw the rest of the design and factor it. ``rows`` must then
            hold a whole factor.
        in_turn: ``vmap`` solves one seed after another, which keeps a CPU's work in its cache.
    """

    rows: int
    direct: bool = False
    in_turn: bool = False


@dataclass(frozen=True)
class Blocks:
    """How the work is cut up. It shapes the draws, so it follows from the shapes alone.

    Attributes:
        lams: in a team.
        new_rows: the most that one step draws.
        chunk: rows in one product.
    """

    lams: int
    new_rows: int
    chunk: int

    @classmethod
    def of(cls, lams: int, teachers: int) -> "Blocks":
        teams = -(-lams // -(-COLUMNS // teachers))
        together = -(-lams // teams)
        new_rows = teachers * -(-together // 2)
        return cls(together, new_rows, 8 if together * teachers <= 2 else 32)

    def room(self, capacity: Capacity) -> int:
        """Whole chunks for the capacity, and for the step that overruns it."""
        return -(-(capacity.rows + self.new_rows) // self.chunk) * self.chunk
