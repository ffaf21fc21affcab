"""The checks that the public functions share. Known values raise; traced ones end as NaN."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core import Schedule, Stage, checks
from ..core.numerics import Tree, Values, is_traced, poison, working_dtype
from ..sources import Problem
from .modal import APART, ModalProblem, out_of_range, usable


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


def require_stage(problem: ModalProblem, stage: Stage, dtype: np.dtype, suffix: str = "") -> None:
    """Refuse a stage whose known numbers the working type cannot hold. Generators' end in 0."""
    require_held(problem, dtype, **{f"T{suffix}": stage.T, f"lam{suffix}": stage.lam})
    require_noise(f"sigma{suffix}", stage.noise, dtype)


def require_held(problem: ModalProblem, dtype: np.dtype, **given: Values) -> None:
    """Refuse a stage's known size and ridge, by their names, if rounding would change its risk."""
    (size_name, T), (ridge_name, lam) = given.items()
    limits, modes = np.finfo(dtype), problem.modes
    if not is_traced(T) and T.max() * usable(dtype) > 1:
        raise out_of_range(f"{size_name} = {T.max():g}", dtype)
    if is_traced(lam):
        return
    flushed = (lam > 0) & (lam < limits.tiny * max(problem.unit, 1))
    lost = flushed | ((lam > limits.max) & (lam < np.inf))
    if not is_traced(modes, T):
        spectrum, rank = modes.spectrum[modes.spectrum > 0] * problem.unit, modes.whole.sum()
        if lost.any():  # harmless where the ridge is as good as 0 or inf
            felt = spectrum.min() * np.minimum(abs(T - rank) / rank, 1) / APART
            idle = (problem.floor == 0) & (lam < felt)
            lost = lost & ~idle & (lam < APART * rank * spectrum.max())
        if (rounding := abs(T.astype(dtype) - T)).any():
            with np.errstate(over="ignore"):  # T - df2 is at least about this
                slack = np.maximum(abs(T - rank), T * np.sqrt(lam / spectrum.max()))
            if (rounding > 1e-3 * slack).any():
                raise out_of_range(f"a {size_name} so close to d, with so small a ridge,", dtype)
    if lost.any():
        raise out_of_range(f"{ridge_name} = {np.broadcast_to(lam, lost.shape)[lost][0]:g}", dtype)


def require_noise(name: str, sigma: Values, dtype: np.dtype) -> None:
    """Refuse a known noise level whose square the working type cannot hold."""
    if not is_traced(sigma):
        least = usable(dtype) ** 0.5
        if (lost := (sigma > 0) & ((sigma < least) | (sigma > 1 / least))).any():
            raise out_of_range(f"{name} = {sigma[lost][0]:g}", dtype)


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
