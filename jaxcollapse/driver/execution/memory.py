"""How much memory a program needs, and how much there is."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import psutil
from jax.extend import core


class TooLargeError(MemoryError, ValueError):
    """A job that cannot fit in memory. It is raised before any work is done."""


def require(needed: float, available: float, what: str, remedy: str) -> None:
    """Refuse a job, saying what it would need."""
    if needed > available:
        raise TooLargeError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, "
            f"but {available / 1e9:,.1f} GB is free: {remedy}"
        )


def free_on_host() -> int:
    """The bytes that this process can still take, within a container's limit if it has one."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # no such file, or "max" for no limit
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free


def free_on(devices: list[Any]) -> int:
    """The free bytes of the fullest device. CPU devices share the host's."""
    stats = [device.memory_stats() for device in devices]
    if all(stat and "bytes_limit" in stat for stat in stats):
        return min(stat["bytes_limit"] - stat["bytes_in_use"] for stat in stats)
    return free_on_host() // len(devices)


def peak_bytes(jaxpr: core.Jaxpr) -> int:
    """The most that a program's intermediate arrays hold at once, if nothing were fused.

    Reading this off the trace costs no compilation, and covers a user's own workflow too.
    """
    last_use = {
        id(variable): step
        for step, equation in enumerate([*jaxpr.eqns, None])
        for variable in (jaxpr.outvars if equation is None else equation.invars)
    }
    ending: dict[int, int] = {}
    held = peak = 0
    for step, equation in enumerate(jaxpr.eqns):
        inner = max(map(peak_bytes, core.jaxprs_in_params(equation.params)), default=0)
        made = 0
        for variable in equation.outvars:
            size, end = _bytes(variable.aval), last_use.get(id(variable), step)
            made, ending[end] = made + size, ending.get(end, 0) + size
        peak = max(peak, held + max(inner, made))
        held += made - ending.pop(step, 0)
    return peak


def _bytes(aval: Any) -> int:
    return aval.size * aval.dtype.itemsize if isinstance(aval, jax.core.ShapedArray) else 0
