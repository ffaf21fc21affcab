"""How many seeds to run at once. Few sizes occur, so that few programs are compiled."""

import os
from typing import NamedTuple

from . import memory

CPU_WORKING_SET = 16 * 2**20  # about a last-level cache, counted before fusion shrinks it
CPU_WIDEST, ACCELERATOR_WIDEST = 256, 2**16
ROUNDS = 8  # enough to hide the cost of a call


class Job(NamedTuple):
    """One seed's peak bytes, the seeds per device, ``Experiment.brief``, and the user's wish."""

    per_seed: int
    seeds: int
    brief: bool = False
    batch_size: int | None = None


class Size(NamedTuple):
    """A call on one device runs ``rounds`` times ``width`` seeds.

    Attributes:
        width: seeds that are vmapped together.
        workers: threads that each keep one call in flight. On a CPU they spread the work over
            the cores; elsewhere one fetches results while the other's call runs.
    """

    width: int
    rounds: int
    workers: int


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose(job: Job, platform: str, devices: int, free: int) -> Size:
    """A CPU is fastest while a batch stays in cache; an accelerator wants all that it can hold."""
    workers, rounds = max(cores() // devices, 1) if platform == "cpu" else 2, 1
    if job.batch_size:
        width = min(job.batch_size, job.seeds)
        memory.require(width * job.per_seed, free, "one batch", "lower batch_size")
    elif platform != "cpu":  # two batches in flight, and as much again to spare
        width = _power(2, min(free // (4 * job.per_seed), 2 * job.seeds - 1, ACCELERATOR_WIDEST))
    else:
        share = -(-job.seeds // workers)
        fits = min(min(CPU_WORKING_SET, free // ROUNDS) // job.per_seed, CPU_WIDEST)
        width = _power(4, fits if job.brief else min(fits, share))  # spare brief seeds cost little
        if job.brief and fits and share >= 4 * ROUNDS * width:
            rounds = ROUNDS
    return Size(width, rounds, min(workers, free // (width * job.per_seed)))


def _power(base: int, most: int) -> int:
    """The largest power of 2 or 4 up to ``most``, and at least 1."""
    return base ** ((max(most, 1).bit_length() - 1) // (base // 2))
