"""The memory and the cores that this process may use, under every limit that is set on it."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
UNLIMITED = 2**60  # version 1 of cgroups writes "no limit" as nearly 2**63

# For versions 2 and 1: the limit, the usage, and the prefix of its subtree's lines in memory.stat.
_MEMORY_FILES = [
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
]


def free_memory() -> int:
    """The bytes left by the machine, by ``ulimit``, and by each control group around us."""
    return max(min([psutil.virtual_memory().available, *_under_ulimit(), *_in_groups()]), 0)


def cores() -> int:
    """The cores that we may run on, or fewer if a quota gives less time than theirs."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([allowed, *map(math.ceil, _cpu_quotas())])


def _under_ulimit() -> Iterator[int]:
    if sys.platform != "linux":  # other systems do not enforce these
        return
    import resource

    for kind, used in (resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data"):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            yield limit - getattr(psutil.Process().memory_info(), used)


def _in_groups() -> Iterator[int]:
    """A group's usage counts cached files too, which the kernel gives up on demand."""
    for limit, usage, prefix in _memory_limits():
        with suppress(OSError):
            stat = dict(map(str.split, usage.with_name("memory.stat").read_text().splitlines()))
            cached = sum(int(stat.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
            yield limit - int(usage.read_text()) + cached


@cache
def _memory_limits() -> list[tuple[int, Path, str]]:
    found = []
    for group in _groups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # no such file, or "max"
                if (limit := int((group / limit_file).read_text())) < UNLIMITED:
                    found.append((limit, group / usage_file, prefix))
    return found


@cache
def _cpu_quotas() -> list[float]:
    found = []
    for group in _groups("cpu"):
        for files in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((group / f).read_text() for f in files).split())
                if quota > 0:
                    found.append(quota / period)
    return found


def _groups(controller: str) -> Iterator[Path]:
    """Our own group and all those above it. Slurm limits the job, two levels above the task."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (CGROUPS / controllers / group for group in (own, *own.parents))
