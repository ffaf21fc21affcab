"""The public forms of the effective ridge (11) and the degrees of freedom (10)."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..core import Schedule, checks
from ..core.checks import Numbers
from ..core.numerics import Values, is_traced, poison
from . import arguments
from .blocks import sum_over_modes
from .fixed_point import solve
from .holding import require_held
from .modal import ModalProblem, out_of_range
from .nodes import NARROW


def kappa(spectrum: Numbers, T: Numbers, lam: Numbers | Schedule) -> Array:
    """The effective ridge κ, which solves κ - λ = κ df1(κ) / T: equation (11).

    ``T`` and ``lam`` broadcast. At λ = 0, κ is 0 unless T is below the rank. Derivatives of any
    order are implicit. A value that did not converge is NaN.

    >>> print(f"{kappa([1.0] * 100, T=50, lam=0.0):.4f}")  # d / T - 1
    1.0000
    """
    dtype = arguments.dtype_of(spectrum, T, lam)
    T, lam = checks.size("T", T), arguments.ridge(lam, T)
    arguments.broadcast(T=T, lam=lam)
    problem = _spectrum(spectrum, lam, dtype)
    require_held(problem, dtype, T=T, lam=lam)
    problem, T, lam = arguments.staged((problem, T, lam), dtype)
    return problem.accept(_kappa(problem, T, lam))


@jax.jit
def _kappa(problem: ModalProblem, T: Array, lam: Array) -> Array:
    null = lam / problem.unit == jnp.inf
    root = solve(problem.modes, T, jnp.where(null, 1, lam / problem.unit))
    root = jnp.where(null, lam, problem.unscaled(problem.resolved(root)))
    return poison(root, problem.valid & checks.size.holds(T) & (lam >= 0))


def degrees_of_freedom(spectrum: Numbers, lam: Numbers, order: int = 1) -> Array:
    """df_m(λ) = Σ_j (s_j / (s_j + λ))^m, of order m: equation (10). The theory takes it at κ.

    >>> print(degrees_of_freedom([1.0, 3.0], lam=1.0))
    1.25
    """
    dtype = arguments.dtype_of(spectrum, lam)
    lam, order = checks.penalty("lam", lam), checks.integer("order", order)
    problem, lam = arguments.staged((_spectrum(spectrum, lam, dtype), lam), dtype)
    return problem.accept(_degrees_of_freedom(problem, lam, order))


@partial(jax.jit, static_argnames="order")
def _degrees_of_freedom(problem: ModalProblem, lam: Array, order: int) -> Array:
    level = problem.resolved(lam / problem.unit)
    df = sum_over_modes(
        lambda m: m.number * m.shares(level).a ** order, problem.modes, cells=lam.size
    )
    return poison(df, problem.valid & (lam >= 0))


def _spectrum(spectrum: Numbers, lam: Values, dtype: np.dtype) -> ModalProblem:
    """A problem with no labels. These results scale with λ, so every known λ must be held."""
    values, limits = checks.non_negative("spectrum", spectrum, (1,)), np.finfo(dtype)
    problem = ModalProblem.of(values, np.zeros(len(values)), np.zeros(()), dtype, NARROW)
    if not is_traced(lam):
        finite = lam[(lam > 0) & (lam < np.inf)]
        if (lost := (finite < limits.tiny * max(problem.unit, 1)) | (finite > limits.max)).any():
            raise out_of_range(f"lam = {finite[lost][0]:g}", dtype)
    return problem
