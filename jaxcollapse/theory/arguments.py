"""The checks that the public functions share. Known values raise; traced ones end as NaN."""

from typing import Any

import numpy as np

from ..model import Schedule, checks
from ..model.numerics import Values, is_traced, working_dtype


def dtype_of(*values: Any) -> np.dtype:
    """The working type of the arrays among ``values``; Python numbers and lists follow it."""
    return working_dtype(*(value for value in values if hasattr(value, "dtype")))


def ridge(lam: Any, T: Any) -> Values:
    """λ from a number, an array or a ``Schedule``."""
    if not isinstance(lam, Schedule):
        return checks.penalty("lam", lam)
    broadcast(T=checks.size("T", T), ell=lam.ell)
    if is_traced(lam):
        return lam(T) * (lam.valid() / lam.valid())  # 0 / 0 marks a bad exponent
    return lam(T)


def broadcast(**arrays: Values) -> tuple[int, ...]:
    """The shape of the grid that these arguments span."""
    try:
        return np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items() if array.ndim)
        raise ValueError(
            f"these shapes do not broadcast: {shapes}. For a grid, give each its own axis, "
            "as in T[:, None]"
        ) from None
