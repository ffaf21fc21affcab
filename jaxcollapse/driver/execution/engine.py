"""Runs batches of seeds on this process's devices."""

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

from ...core.numerics import unseen
from ..experiment import Experiment, Options
from . import memory, programs, sizing


class Engine:
    """Sizes the batches at once, or refuses the job; compiles and runs them on demand."""

    def __init__(self, experiment: Experiment, options: Options) -> None:
        self.dtype, self.shape = options.dtype, experiment.grid.shape
        self.devices = jax.local_devices()
        self.mesh = Mesh(np.array(self.devices), (programs.SEEDS,))
        self.key = programs.stream(options.key)
        self.streams = [programs.TEACH, *map(programs.stream, experiment.grid.T)]
        self.halves = [programs.Skeleton.of(m) for m in (experiment.teach, *experiment.assess)]
        shared = {id(array): array.size for _, arrays in self.halves for array in arrays}
        free = memory.free_on(self.devices) - self.dtype.itemsize * sum(shared.values())
        self.per_seed = self._bytes_per_seed()
        memory.require(self.per_seed, free, "one seed", "lower d, T, T0 or n, or ask for fewer lam")
        per_device = -(-options.seeds // jax.device_count())
        job = sizing.Job(self.per_seed, per_device, experiment.brief, options.batch_size)
        self.size = sizing.choose(job, self.devices[0].platform, len(self.devices), free)

    @property
    def batch(self) -> int:
        """Seeds per call, over all local devices."""
        return self.size.width * self.size.rounds * len(self.devices)

    def map(self, starts: Iterable[int]) -> Generator[np.ndarray, None, None]:
        """The risk over (seed, n, T, λ) for the batch that begins at each start, in order."""
        placed = self._placed
        pending: deque[Future[np.ndarray]] = deque()
        with _blas().limit(limits=1 if self.size.workers * len(self.devices) > 1 else None):
            pool = ThreadPoolExecutor(self.size.workers)
            try:
                for start in starts:
                    pending.append(pool.submit(self._risks, placed, start))
                    if len(pending) > 2 * self.size.workers:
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
        inputs = [
            (arrays, self.key, stream)
            for (_, arrays), stream in zip(self.halves, self.streams, strict=True)
        ]
        with self._precision():
            distinct = {id(array): array for array in jax.tree.leaves(inputs)}
            typed = {i: unseen(np.asarray(a, self._type_of(a))) for i, a in distinct.items()}
            sent = jax.device_put(typed, NamedSharding(self.mesh, PartitionSpec()))
        (teach, _), *downstream = self.halves
        calls = [programs.compiled(teach, self.mesh, 1, 1)]
        calls += [programs.compiled(half, self.mesh, 2, self.size.rounds) for half, _ in downstream]
        return list(zip(calls, jax.tree.map(lambda array: sent[id(array)], inputs), strict=True))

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
