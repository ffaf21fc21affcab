"""How much room a solve needs. Shapes are static, so the host decides this from known values."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from jax.typing import DTypeLike

from .mean_field import mean_field
from .regression import Regression

COLUMNS = 8  # solved together, if there are that many: enough for a fast matrix product
ALIKE = 4  # more λ than this within a factor e of each other need hardly any more rows
# With T - df2 below this, the design's least singular value can be too small for any iteration.
NEAR_THRESHOLD = 24


def tolerance(dtype: DTypeLike) -> float:
    """The aim for a fit's relative error. Its risk is then right to 1e-8, or 1e-5 in float32."""
    return 2e-9 if np.dtype(dtype) == np.float64 else 3e-6


@dataclass(frozen=True)
class Capacity:
    """Limits on a solve. Time follows what it uses, and no limit changes a converged answer.

    Attributes:
        rows: for each group's factor.
        steps: for each set of λ that is solved together.
        direct: if those run out, draw the rest of the design and factor it. Then ``rows`` holds a
            whole factor. Otherwise the answer is NaN.
        in_turn: ``vmap`` solves one seed after another, which keeps a CPU's work in its cache.
    """

    rows: int
    steps: int
    direct: bool = False
    in_turn: bool = False

    @classmethod
    def enough_for(
        cls, needs: Iterable["Needs"], in_turn: bool = False, slack: float = 1.0
    ) -> "Capacity":
        """One capacity for several stages. ``slack`` multiplies the usual margin."""
        needs = list(needs)
        rows = max(
            min(slack * (1.25 * need.rows + 4 * need.teachers), need.whole) for need in needs
        )
        steps = max(need.steps for need in needs)
        if any(need.near_threshold for need in needs):
            rows = max(need.whole for need in needs)
            return cls(_rounded(rows), _rounded(min(4 * steps, 4 * rows) + 64), True, in_turn)
        return cls(_rounded(rows), _rounded(slack * 64 * (steps + 16)), False, in_turn)


@dataclass(frozen=True)
class Needs:
    """What a stage is expected to take.

    Attributes:
        rows: for each group. It errs on the high side when there are many λ.
        steps: for the slowest λ.
        column_steps: summed over every λ and teacher.
        whole: the rows of a whole factor.
    """

    rows: float
    steps: float
    column_steps: float
    whole: int
    teachers: int
    near_threshold: bool

    @classmethod
    def of(
        cls, regression: Regression, teachers: int = 1, dtype: DTypeLike = np.float64
    ) -> "Needs":
        """``regression`` is in NumPy's float64. Its signal, noise and teachers do not matter."""
        field, s = mean_field(regression), regression.spectrum
        load, rate = np.clip([field.load.ravel(), field.rate.ravel()], 1e-300, 1 - 1e-12)
        digits = -np.log(tolerance(dtype) * (1 - rate))
        rows, steps = 2 * digits / -np.log(load), digits / -np.log(rate) + 2
        # The fit changes with κ only while κ lies within the spectrum.
        kappa = np.min(field.kappa, axis=0).ravel()
        place = np.floor(np.log((kappa + s[s > 0].min()) / (kappa + s.max())))
        distinct = sum(np.sort(rows[place == here])[-ALIKE:].sum() for here in set(place))
        counts = [float(group.count) for group in regression.groups]
        whole = int(min(max(counts), len(s) + 1))
        near = sum(counts) * (1 - load.max()) < NEAR_THRESHOLD or steps.max() > 16 * whole + 64
        totals = teachers * distinct + 1, steps.max(), teachers * steps.sum()
        return cls(*totals, max(whole, 1), teachers, bool(near))


@dataclass(frozen=True)
class Blocks:
    """How the work is cut up. It shapes the draws, so it follows from the shapes alone.

    Attributes:
        lams: solved together.
        new_rows: the most that one step draws.
        chunk: rows in one product.
    """

    lams: int
    new_rows: int
    chunk: int

    @classmethod
    def of(cls, lams: int, teachers: int) -> "Blocks":
        turns = -(-lams // -(-COLUMNS // teachers))
        together = -(-lams // turns)
        new_rows = teachers * -(-together // 2)
        return cls(together, new_rows, 8 if together * teachers <= 2 else 32)

    def room(self, capacity: Capacity) -> int:
        """Whole chunks for the capacity, and for the step that overruns it."""
        return -(-(capacity.rows + self.new_rows) // self.chunk) * self.chunk


def _rounded(count: float) -> int:
    """Up to 2^k or 3 × 2^k, so that similar stages share a compiled program."""
    power = 1 << max(int(np.ceil(count)) - 1, 7).bit_length()
    return 3 * power // 4 if count <= 3 * power // 4 else power
