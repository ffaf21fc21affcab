"""From rows of numbers to a data set: the held-out split, the scaling and the centring."""

from dataclasses import dataclass

import numpy as np

from ..core import checks
from ..core.frozen import freeze
from ..sources import Data
from . import targets
from .encoding import fill_gaps
from .notes import Notes

SCALINGS = ("none", "columns", "overall")


@dataclass(frozen=True)
class Preparation:
    """The options that ``from_arrays`` describes."""

    held_out: float = 0.2
    key: int = 0
    scaling: str = "columns"
    center: bool = True
    task: str | None = None

    def __post_init__(self) -> None:
        checks.choice("scaling", self.scaling, SCALINGS)
        checks.choice("task", self.task, targets.TASKS)
        if self.center not in (True, False):
            raise ValueError(f"center must be True or False, not {self.center!r}")

    def apply(
        self, X: np.ndarray, y: np.ndarray, pool_size: int | None, sources: list[str], notes: Notes
    ) -> Data:
        """The pool is the first ``pool_size`` rows, or else is drawn at random.

        ``sources`` names the columns of a table, whose gaps are filled.
        """
        drawn = pool_size is None
        if pool_size is None:
            pool, held = self._draw(len(X))
        else:
            pool, held = np.arange(pool_size), np.arange(pool_size, len(X))
        if sources:
            fill_gaps(X, sources, pool, notes)
        classes: tuple[str, ...] = ()
        if self.task == "classification" or targets.is_text(y):
            y, classes = targets.numbered(y, notes)
        elif self.center:
            centred = y - y[pool].mean(dtype=np.float64)
            centred -= centred[pool].mean()  # the mean's own rounding, if the origin is far away
            y = centred.astype(np.float32) if y.dtype == np.float32 else centred
        rows, test_rows = checks.finite("X", X[pool], (2,)), checks.finite("X_test", X[held], (2,))
        if self.scaling == "columns":
            _standardise_columns(rows, test_rows, drawn)
        elif self.scaling == "overall":
            _standardise_overall(rows, test_rows)
        return Data(
            freeze(rows),
            y[pool],
            freeze(test_rows),
            y[held],
            resplit=drawn,
            centred=bool(self.center) and not classes,
            notes=tuple(notes.sentences),
            classes=classes,
        )

    def _draw(self, rows: int) -> list[np.ndarray]:
        share = float(checks.positive("held_out", self.held_out, (0,)))
        count = max(round(share * rows), 1)
        if share >= 1:
            count = checks.integer("held_out", self.held_out)
        if count >= rows:
            raise ValueError(
                f"held_out takes {count} of the {rows} rows, and leaves none to train on"
            )
        seed = checks.integer("key", self.key, checks.index)
        order = np.random.default_rng(seed).permutation(rows)
        return [np.sort(order[count:]), np.sort(order[:count])]


def _standardise_columns(pool: np.ndarray, held: np.ndarray, drawn: bool) -> None:
    """In place. No column's unit or origin survives."""
    for j in range(pool.shape[1]):
        column = np.concatenate([pool[:, j], held[:, j]], dtype=np.float64)
        basis = column[: len(pool)]
        if drawn and _is_constant(basis):  # other splits put the rows that differ in the pool
            basis = column
        if _is_constant(basis):
            column[:] = 0
        else:  # ``basis`` is a view. Within [0, 1] no sum loses digits and no square overflows.
            column -= basis.min()
            column /= basis.max()
            column -= column[: len(pool)].mean()
            column /= basis.std()
        pool[:, j], held[:, j] = np.split(column, [len(pool)])


def _is_constant(values: np.ndarray) -> bool:
    """But for rounding, as between 0.1 + 0.2 and 0.3."""
    return np.ptp(values) <= 2 * np.spacing(np.abs(values).max())


def _standardise_overall(pool: np.ndarray, held: np.ndarray) -> None:
    centre, constant = pool.mean(0, dtype=np.float64), pool.min(0) == pool.max(0)
    pool -= centre
    held -= centre
    squares = np.where(constant, 0, np.einsum("ij,ij->j", pool, pool, dtype=np.float64))
    deviation = np.sqrt(squares.mean() / len(pool)) or 1
    pool /= deviation
    held /= deviation
