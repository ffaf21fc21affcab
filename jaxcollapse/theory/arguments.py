"""The checks that the public functions share. Known values raise; traced ones end as NaN."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core import Schedule, checks
from ..core.numerics import Tree, Values, is_traced, poison, working_dtype
from ..sources import Problem


def dtype_of(*values: Any) -> np.dtype:
    """The working type of the arrays among ``values``; Python numbers and lists follow it."""
    return working_dtype(*(value for value in values if hasattr(value, "dtype")))


def working_type(problem: Problem, *values: Any) -> np.dtype:
    """The working type of a problem and of the values that go with it."""
    checks.instance("problem", problem, Problem)
    return dtype_of(problem.spectrum, problem.w0, *values)


def staged(tree: Tree, dtype: Any) -> Tree:
    """The arguments of a compiled function, with every float in the working type.

    Unlike ``cast``, this converts NumPy arrays on the host, which is quicker for small ones.
    ``astype`` copies, so the result is ``numerics.unseen`` too.
    """

    def convert(leaf: Any) -> Any:
        return leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    with np.errstate(over="ignore"):
        return jax.tree.map(convert, tree)


def ridge(lam: Any, T: Any) -> Values:
    """λ from a number, an array or a ``Schedule``."""
    if not isinstance(lam, Schedule):
        return checks.penalty("lam", lam)
    broadcast(T=checks.size("T", T), ell=lam.ell)
    return or_nan(lam(T), lam.valid())


def or_nan(value: Values, valid: Values) -> Values:
    """NaN where a traced value is not valid. Known values have been refused, and stay NumPy's."""
    return poison(jnp.asarray(value), valid) if is_traced(valid) else value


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


def known(problem: Any, **values: Any) -> np.dtype:
    """Refuse tracers, for a search that Python steers, and return its working type."""
    dtype = working_type(problem)
    for name, value in {"problem": problem, **values}.items():
        checks.concrete(name, value)
    return dtype
