"""Runs batches of seeds on this process's devices."""

import os
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg  # noqa: F401 - loads the BLAS that jaxlib calls, for threadpoolctl to find
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from threadpoolctl import ThreadpoolController

from ..model.numerics import unseen
from . import memory, programs
from .experiment import Experiment, Options

CPU_WORKING_SET = 16 * 2**20  # about a last-level cache, counted before fusion shrinks it
WIDEST = {"cpu": 256, "accelerator": 2**16}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_width(platform: str, per_seed: int, free: int, share: int) -> int:
    """Seeds per call on one device, of the ``share`` that one worker has to do there.

    A CPU is fastest while the batch stays in cache. An accelerator wants all it can hold, with
    two batches in flight and half left spare. Few widths occur, so that few programs are compiled.
    """
    if platform == "cpu":
        most = min(CPU_WORKING_SET // per_seed, free // per_seed, share, WIDEST["cpu"])
        return 4 ** ((max(most, 1).bit_length() - 1) // 2)
    most = min(free // (4 * per_seed), 2 * share - 1, WIDEST["accelerator"])
    return 2 ** (max(most, 1).bit_length() - 1)


class Engine:
    """Sizes the batches at once, or refuses the job; compiles and runs them on demand.

    Attributes:
        width: seeds per call on each device.
        workers: threads that each keep one batch in flight. On a CPU they spread the work over
            the cores; elsewhere one fetches results while the other's batch runs.
    """

    def __init__(self, experiment: Experiment, options: Options) -> None:
        self.dtype, self.shape = options.dtype, experiment.grid.shape
        self.devices = jax.local_devices()
        self.mesh = Mesh(np.array(self.devices), (programs.SEEDS,))
        self.key = programs.stream(options.key)
        self.streams = [programs.TEACH, *map(programs.stream, experiment.grid.T)]
        self.halves = [programs.Skeleton.of(m) for m in (experiment.teach, *experiment.assess)]
        platform, count = self.devices[0].platform, len(self.devices)
        shared = {id(array): array.size for _, arrays in self.halves for array in arrays}
        free = memory.free_on(self.devices) - self.dtype.itemsize * sum(shared.values())
        self.per_seed = per_seed = self._bytes_per_seed()
        memory.require(per_seed, free, "one seed", "lower d, T, T0 or n, or ask for fewer lam")
        workers = max(cores() // count, 1) if platform == "cpu" else 2
        lanes = jax.process_count() * count * (workers if platform == "cpu" else 1)
        share = -(-options.seeds // lanes)
        self.width = min(options.batch_size or 0, share) or choose_width(
            platform, per_seed, free, share
        )
        memory.require(self.width * per_seed, free, "one batch", "lower batch_size")
        self.workers = min(workers, free // (self.width * per_seed))

    @property
    def batch(self) -> int:
        """Seeds per call, over all local devices."""
        return self.width * len(self.devices)

    def map(self, starts: Iterable[int]) -> Generator[np.ndarray, None, None]:
        """The risk over (seed, n, T, λ) for the batch that begins at each start, in order."""
        placed = self._placed
        pending: deque[Future[np.ndarray]] = deque()
        with _blas().limit(limits=1 if self.workers > 1 else None):
            pool = ThreadPoolExecutor(self.workers)
            try:
                for start in starts:
                    pending.append(pool.submit(self._risks, placed, start))
                    if len(pending) > 2 * self.workers:
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                pool.shutdown(wait=False, cancel_futures=True)

    def _risks(self, placed: list[tuple[Any, tuple[Any, ...]]], start: int) -> np.ndarray:
        (teach, settings), *downstream = placed
        seeds = np.arange(start, start + self.batch, dtype=np.uint32)
        with self._precision():
            teachers = teach(*settings, seeds)
            risks = [assess(*settings, seeds, teachers) for assess, settings in downstream]
        if len(risks) == 1:
            return np.asarray(risks[0])[:, :, None]
        return np.stack(jax.device_get(risks), axis=2)

    def _precision(self) -> Any:
        return jax.enable_x64(self.dtype == np.float64)

    def _type_of(self, array: Any) -> np.dtype:
        floating = jnp.issubdtype(array.dtype, jnp.floating)
        return self.dtype if floating else jax.dtypes.canonicalize_dtype(array.dtype)

    @cached_property
    def _placed(self) -> list[tuple[Any, tuple[Any, ...]]]:
        """Each half's program, and its arrays on the devices. An array they share is sent once."""
        sent: dict[int, jax.Array] = {}
        everywhere = NamedSharding(self.mesh, PartitionSpec())

        def send(array: Any) -> jax.Array:
            if id(array) not in sent:
                sent[id(array)] = jax.device_put(
                    unseen(np.asarray(array, self._type_of(array))), everywhere
                )
            return sent[id(array)]

        with self._precision():
            return [
                (
                    programs.compiled(skeleton, self.mesh, 1 if stream is programs.TEACH else 2),
                    (list(map(send, arrays)), send(self.key), send(stream)),
                )
                for (skeleton, arrays), stream in zip(self.halves, self.streams, strict=True)
            ]

    def _bytes_per_seed(self) -> int:
        def measure(skeleton: programs.Skeleton, arrays: list[Any], *teachers: Any) -> tuple:
            shapes = [jax.ShapeDtypeStruct(array.shape, self._type_of(array)) for array in arrays]
            leaves, tree = jax.tree.flatten((shapes, teachers))
            return programs.measure(skeleton, tree, tuple(leaves))

        with self._precision():
            upstream, teachers = measure(*self.halves[0])
            downstream = max(measure(*half, teachers)[0] for half in self.halves[1:])
        kept = sum(leaf.size for leaf in jax.tree.leaves(teachers)) + 2 * int(np.prod(self.shape))
        return max(upstream, downstream) + self.dtype.itemsize * kept


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
