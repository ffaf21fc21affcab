"""From arrays to a data set: the held-out split and the scaling of the features."""

from typing import Any

import numpy as np

from ..core import checks
from ..sources.data import Data, labelled_rows

SCALINGS = ("none", "columns", "overall")


def from_arrays(
    X: Any,
    y: Any,
    X_test: Any = None,
    y_test: Any = None,
    *,
    held_out: float = 0.2,
    key: int = 0,
    scaling: str = "none",
) -> Data:
    """A data set from features and a target.

    Args:
        X, y: one row and one target per example. Images and the like are flattened.
        X_test, y_test: the rows that measure risk. Without them, a random split supplies them.
        held_out: that split's share of the rows or, from 1 up, their number.
        key: the split's seed.
        scaling: ``"columns"`` centres each feature and gives it variance 1. ``"overall"`` centres
            each and divides all by one standard deviation. Both use the pool's statistics alone.
    """
    checks.choice("scaling", scaling, SCALINGS)
    if (X_test is None) != (y_test is None):
        raise ValueError("X_test and y_test go together: give both or neither")
    X, y = _rows(X, y, "")
    if X_test is None:
        count = _held_out_rows(held_out, len(X))
        order = np.random.default_rng(checks.integer("key", key, checks.index)).permutation(len(X))
        held, pool = np.sort(order[:count]), np.sort(order[count:])
        X, y, X_test, y_test = X[pool], y[pool], X[held], y[held]
    else:
        X_test, y_test = _rows(X_test, y_test, "_test")
    data = Data(X, y, X_test, y_test)
    if scaling != "none":
        _scale(data, by_column=scaling == "columns")
    return data


def _scale(data: Data, by_column: bool) -> None:
    """In place, since a new ``Data`` owns its arrays."""
    centre = data.X.mean(0, dtype=np.float64)
    constant = data.X.min(0) == data.X.max(0)
    for rows in data.X, data.X_test:
        rows -= centre
    variance = np.where(constant, 0, np.einsum("ij,ij->j", data.X, data.X, dtype=np.float64))
    deviation = np.sqrt((variance if by_column else variance.mean()) / len(data.X))
    for rows in data.X, data.X_test:
        rows /= np.where(deviation > 0, deviation, 1)


def _rows(X: Any, y: Any, suffix: str) -> tuple[np.ndarray, np.ndarray]:
    X, y = numbers(f"X{suffix}", X), numbers(f"y{suffix}", y)
    if X.ndim and X.size:
        X = X.reshape(len(X), -1)
    return labelled_rows(X, y[:, 0] if y.shape[1:] == (1,) else y, suffix)


def numbers(name: str, value: Any) -> np.ndarray:
    """An array of finite numbers, or a message that says where it holds something else."""
    for column, dtype in dict(getattr(value, "dtypes", {}) if np.ndim(value) == 2 else {}).items():
        if dtype.kind not in "biuf":
            raise ValueError(f"{name} has a text column, {column!r}: encode it or leave it out")
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has missing (masked) values: fill them in or leave them out")
    array = np.asarray(value)
    if array.dtype.kind in "bO":
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} holds text or missing values, not only numbers") from error
    if array.dtype.kind not in "iuf":
        kind = "text" if array.dtype.kind in "SUT" else f"values of type {array.dtype}"
        raise ValueError(f"{name} must hold real numbers, but holds {kind}")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ValueError(f"{name} has a missing or infinite value at index {place}")
    return array


def _held_out_rows(held_out: Any, rows: int) -> int:
    share = float(checks.positive("held_out", held_out, (0,)))
    count = max(round(share * rows), 1) if share < 1 else checks.integer("held_out", held_out)
    if count >= rows:
        raise ValueError(f"held_out takes {count} of the {rows} rows, and leaves none to train on")
    return count
