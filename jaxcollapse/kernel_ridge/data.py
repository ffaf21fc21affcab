"""A real data set: the pool that every stage draws from, and the rows that measure risk."""

from typing import Any

import equinox as eqx

from ..model import checks
from ..model.numerics import Values


class Data(eqx.Module):
    """Features and targets. The targets count as the noiseless truth; each stage adds its noise.

    Args:
        X, y: the pool, one row per example.
        X_test, y_test: the held-out rows.
    """

    X: Values
    y: Values
    X_test: Values
    y_test: Values

    def __init__(self, X: Any, y: Any, X_test: Any, y_test: Any) -> None:
        self.X, self.y = labelled_rows(X, y)
        self.X_test, self.y_test = labelled_rows(X_test, y_test, "_test")
        if self.X_test.shape[1] != self.X.shape[1]:
            raise ValueError(
                f"X_test has {self.X_test.shape[1]} columns, but X has {self.X.shape[1]}"
            )


def labelled_rows(X: Any, y: Any, suffix: str = "") -> tuple[Values, Values]:
    """A matrix of finite features with one finite target per row."""
    X, y = checks.finite(f"X{suffix}", X, (2,)), checks.finite(f"y{suffix}", y, (1,))
    if len(X) != len(y):
        raise ValueError(f"y{suffix} has {len(y)} values, but X{suffix} has {len(X)} rows")
    return X, y
