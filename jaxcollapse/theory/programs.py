"""Compiling takes longer than a small grid does, so small grids are compiled in a hurry."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import jax

from ..core.numerics import is_traced

Result = TypeVar("Result")

LITTLE_WORK = 200_000  # modes times cells or generations: a few milliseconds, even unoptimised
HURRIED: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    HURRIED["xla_cpu_use_fusion_emitters"] = False


def run(function: Callable[..., Result], *arguments: Any, work: float) -> Result:
    """``jax.jit(function)(*arguments)``. Only a program that is not part of another has options."""
    hurry = work <= LITTLE_WORK and jax.default_backend() == "cpu"
    alone = hurry and not is_traced(arguments) and not is_traced(jax.device_put(0))
    return _compiled(function, alone)(*arguments)


@cache
def _compiled(function: Callable[..., Result], hurried: bool) -> Callable[..., Result]:
    return jax.jit(function, compiler_options=HURRIED if hurried else None)
