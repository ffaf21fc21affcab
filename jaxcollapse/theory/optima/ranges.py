"""The parameters that ``optimize`` can vary, each mapped from the unit interval."""

import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...core import checks
from ...core.numerics import Values
from ...sources import Problem
from ..modal import out_of_range, usable

DOWNSTREAM = {"lam": checks.penalty, "real_fraction": checks.fraction}
_WHOLE_RANGE = {checks.penalty: (0.0, np.inf), checks.fraction: (0.0, 1.0)}


class Range(eqx.Module):
    """A parameter's bounds, and the part of them that the open unit interval covers.

    The two differ for a ridge: it is spread on a log scale, whose ends stand for 0 and inf.
    """

    bounds: Values
    covered: Values
    logarithmic: bool = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def size(self) -> int:
        """How many numbers the parameter holds."""
        return math.prod(self.shape)

    @property
    def inner(self) -> np.ndarray:
        """A low value that is not 0. A recursion that holds there holds over the whole range."""
        return np.full(self.shape, self.covered[0] or self.covered[1] / 2)

    def at(self, x: Array) -> Array:
        """The parameter at the point ``x``."""
        low, high = jnp.log(self.covered) if self.logarithmic else self.covered
        value = low + (high - low) * x
        value = jnp.exp(value) if self.logarithmic else value
        value = jnp.where(x <= 0, self.bounds[0], jnp.where(x >= 1, self.bounds[1], value))
        return value.reshape(self.shape)


def setting_of(name: str) -> str:
    """The workflow's setting that a parameter's name stands for; empty for a downstream one."""
    return "" if name in DOWNSTREAM else name.removeprefix("chain.")


def ranges(
    problem: Problem,
    chain: Any,
    n: int,
    names: tuple[str, ...],
    bounds: Mapping[str, Any],
    dtype: np.dtype,
) -> dict[str, Range]:
    """The range of each named parameter. A λ with no bounds has its own global descent instead."""
    own = {f"chain.{k}" if k in DOWNSTREAM else k: rule for k, rule in chain.rules.items()}
    rules = DOWNSTREAM | own
    if not names or len(set(names)) < len(names) or not set(names) <= rules.keys():
        options = ", ".join(map(repr, rules))
        raise ValueError(f"over must name one or more of {options}, each once, not {names!r}")
    if stray := bounds.keys() - set(names):
        raise ValueError(f"bounds has {min(stray)!r}, which over does not name")
    return {
        name: _range(problem, name, rules[name], bounds, _shape(chain, setting_of(name), n), dtype)
        for name in sorted(names)
        if name != "lam" or name in bounds
    }


def _shape(chain: Any, setting: str, n: int) -> tuple[int, ...]:
    return (max(n, 1),) if setting and getattr(chain, setting).ndim else ()


def _range(
    problem: Problem,
    name: str,
    rule: checks.Rule,
    given: Mapping[str, Any],
    shape: tuple[int, ...],
    dtype: np.dtype,
) -> Range:
    if name not in given and rule not in _WHOLE_RANGE:
        raise ValueError(f"bounds must give (low, high) for {name!r}, which has no natural range")
    bounds = rule(f"bounds[{name!r}]", given.get(name, _WHOLE_RANGE.get(rule)), (1,))
    if len(bounds) != 2 or not bounds[0] < bounds[1]:
        raise ValueError(f"bounds[{name!r}] must be (low, high) with low < high, not {bounds}")
    least = usable(dtype) ** (0.5 if name == "sigma0" else 1)
    if any(0 < end < least or 1 / least < end < np.inf for end in bounds):
        raise out_of_range(f"bounds[{name!r}]", dtype)
    if rule is not checks.penalty:
        return Range(bounds, bounds, rule is checks.size, shape)
    # Near T = d, κ grows as √λ and already matters at λ = s_min / d².
    spectrum = problem.spectrum[problem.spectrum > 0].astype(float)
    low, high = max(spectrum.min() / (10 * len(spectrum) ** 2), least), 100 * spectrum.sum()
    low = bounds[0] or min(low, bounds[1] / 1e6)
    high = bounds[1] if bounds[1] < np.inf else min(max(100 * high, 1e6 * low), 1 / least)
    return Range(bounds, np.array([low, high]), True, shape)
