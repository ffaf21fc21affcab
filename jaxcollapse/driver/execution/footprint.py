"""The memory and the arithmetic of a program, read off its trace.

That costs no compilation, and covers a user's own workflow too.
"""

import math
import re
from collections.abc import Iterable
from typing import Any

import jax
from jax.extend import core

TRIPS = 8  # a guess for a loop whose length depends on the data
_STEPS = (  # for each element, where that is far from one
    dict.fromkeys(["broadcast_in_dim", "reshape", "squeeze", "slice", "stop_gradient"], 0)
    | dict.fromkeys(["exp", "expm1", "log", "log1p", "pow", "tanh", "logistic", "erf_inv"], 50)
    | dict.fromkeys(["random_bits", "threefry2x32", "sort"], 200)
)


def peak_bytes(jaxpr: core.Jaxpr, platform: str) -> int:
    """The most that a program's intermediate arrays hold at once, if nothing were fused."""
    last_use = {
        id(variable): step
        for step, equation in enumerate([*jaxpr.eqns, None])
        for variable in (jaxpr.outvars if equation is None else equation.invars)
    }
    ending: dict[int, int] = {}
    held = peak = 0
    for step, equation in enumerate(jaxpr.eqns):
        inner = max((peak_bytes(part, platform) for part in _inner(equation, platform)), default=0)
        made = 0
        for variable in equation.outvars:
            size, end = _bytes(variable.aval), last_use.get(id(variable), step)
            made, ending[end] = made + size, ending.get(end, 0) + size
        peak = max(peak, held + max(inner, made))
        held += made - ending.pop(step, 0)
    return peak


def operations(jaxpr: core.Jaxpr, platform: str) -> int:
    """Roughly, the steps of compiled code in one call, counting an addition as one."""
    total = 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if inner := [operations(part, platform) for part in _inner(equation, platform)]:
            total += _trips(equation) * max(inner)
        else:
            total += _STEPS.get(name, 1) * _elements(equation)
    return total


def _trips(equation: core.JaxprEqn) -> int:
    """A while loop can give a better guess, in a ``jax.named_scope`` such as "40_trips"."""
    if equation.primitive.name != "while":
        return equation.params["length"] if equation.primitive.name == "scan" else 1
    said = re.search(r"(\d+)_trips", str(equation.source_info.name_stack))
    return int(said[1]) if said else TRIPS


def _elements(equation: core.JaxprEqn) -> int:
    """The elements that an equation passes over. Inside a product or a factor, a library works."""
    name = equation.primitive.name
    counted: Iterable[Any] = equation.outvars
    if name.startswith(("reduce", "arg", "dot")):
        counted = [*equation.invars, *equation.outvars]
    elif name.startswith(("dynamic_update_slice", "scatter")):
        counted = equation.invars[1:]
    return max((_size(variable.aval) for variable in counted), default=0)


def decomposes(jaxpr: core.Jaxpr, platform: str) -> bool:
    """Whether the program has a decomposition or a solve, for which a CPU calls LAPACK."""
    return any(
        hasattr(jax.lax.linalg, f"{equation.primitive.name}_p")
        or equation.primitive.name in ("geqrf", "geqp3", "ormqr", "ffi_call")
        or any(decomposes(part, platform) for part in _inner(equation, platform))
        for equation in jaxpr.eqns
    )


def _inner(equation: core.JaxprEqn, platform: str) -> Iterable[core.Jaxpr]:
    """The programs inside an equation. Of ``platform_dependent``'s, only the one that will run."""
    names = {"cuda", "rocm"} if platform == "gpu" else {platform}
    for place, platforms in enumerate(equation.params.get("branches_platforms") or ()):
        if platforms is None or names & set(platforms):
            return core.jaxprs_in_params({"branch": equation.params["branches"][place]})
    return core.jaxprs_in_params(equation.params)


def _size(aval: Any) -> int:
    return math.prod(aval.shape) if isinstance(aval, jax.core.ShapedArray) else 0


def _bytes(aval: Any) -> int:
    return aval.size * aval.dtype.itemsize if isinstance(aval, jax.core.ShapedArray) else 0
