"""A real data set: the pool that every stage draws from, and the rows that measure risk."""

from typing import Any

import equinox as eqx

from ..core import checks
from ..core.numerics import Values


class Data(eqx.Module):
    """Features and targets. The targets count as the noiseless truth; each stage adds its noise.

    Args:
        X, y: the pool, one row per example.
        X_test, y_test: the held-out rows.
        resplit: that split was drawn at random, so each seed of a simulation draws its own.
        centred: the pool's mean was taken from the target, and so is that of each seed's pool.
        notes: what was done to the user's table, in words.
    """

    X: Values
    y: Values
    X_test: Values
    y_test: Values
    resplit: bool = eqx.field(static=True)
    centred: bool = eqx.field(static=True)
    notes: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        X: Any,
        y: Any,
        X_test: Any,
        y_test: Any,
        *,
        resplit: bool = False,
        centred: bool = False,
        notes: tuple[str, ...] = (),
    ) -> None:
        self.resplit, self.centred, self.notes = resplit, centred, notes
        self.X, self.y = checks.labelled_rows(X, y)
        self.X_test, self.y_test = checks.labelled_rows(X_test, y_test, "_test")
        if self.X_test.shape[1] != self.X.shape[1]:
            raise ValueError(
                f"X_test has {self.X_test.shape[1]} columns, but X has {self.X.shape[1]}"
            )
