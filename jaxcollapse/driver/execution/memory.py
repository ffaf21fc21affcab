"""How much memory a program needs, and how much there is."""

import ctypes
from typing import Any

import jax

from . import limits

_OUT_OF_MEMORY = "resource_exhausted", "out of memory", "bad_alloc"


class TooLargeError(MemoryError, ValueError):
    """A job that cannot fit in memory. Where that can be foreseen, no work is done."""


def require(needed: float, available: float, what: str, remedy: str) -> None:
    """Refuse a job, saying what it would need."""
    if needed > available:
        raise TooLargeError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, "
            f"but {available / 1e9:,.1f} GB is free: {remedy}"
        )


def ran_out(error: BaseException) -> bool:
    """Whether an error of JAX's or Python's says that memory ran out."""
    return isinstance(error, MemoryError) or any(s in str(error).lower() for s in _OUT_OF_MEMORY)


def free_on_host() -> int:
    """The bytes that this process can still take."""
    return limits.free_memory()


def free_on(devices: list[Any]) -> int:
    """The free bytes of the fullest device. CPU devices share the host's."""
    stats = [device.memory_stats() for device in devices]
    if not all(stat and "bytes_limit" in stat for stat in stats):
        return free_on_host() // len(devices)
    return min(_obtainable(d, s) - s["bytes_in_use"] for d, s in zip(devices, stats, strict=True))


def _obtainable(device: jax.Device, stats: dict[str, int]) -> int:
    """JAX's limit is a share of the whole card, whoever else is using it."""
    if "cuda" not in device.client.platform_version.lower():
        return stats["bytes_limit"]
    ours = stats.get("pool_bytes") or stats["bytes_in_use"]
    unclaimed = _unclaimed_on_card(device.local_hardware_id)
    return (
        stats["bytes_limit"] if unclaimed is None else min(stats["bytes_limit"], ours + unclaimed)
    )


def _unclaimed_on_card(ordinal: int) -> int | None:
    """The bytes that no process holds, from the CUDA driver; None if it will not say."""
    cuda = ctypes.CDLL("libcuda.so.1")
    card, context = ctypes.c_int(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if cuda.cuDeviceGet(ctypes.byref(card), ordinal):
        return None
    if cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), card):
        return None
    if not (failed := cuda.cuCtxPushCurrent_v2(context)):
        failed = cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
    cuda.cuDevicePrimaryCtxRelease_v2(card)
    return None if failed else free.value
