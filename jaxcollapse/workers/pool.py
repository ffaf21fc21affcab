"""One worker process for each core. Most of scikit-learn holds the GIL, so threads would queue."""

import sys
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path

import numpy as np
from joblib import cpu_count
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from . import fitting, mailbox

IDLE_SECONDS = 300  # after which a worker ends; the next fit starts another
_THREADS = "OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR"
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in _THREADS}
# glibc would hand each large temporary array back to the system, and fault it in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
_starting = threading.Lock()


class Workers:
    """Hands each call to an idle worker, or to the one that holds its fit already."""

    def __init__(self, count: int) -> None:
        self._executors = [_executor() for _ in range(count)]
        self._mailboxes = tempfile.TemporaryDirectory(
            prefix="jaxcollapse-", ignore_cleanup_errors=True
        )
        self._idle = list(range(count))
        self._holder: OrderedDict[bytes, int] = OrderedDict()
        self._changed = threading.Condition()
        # A child of multiprocessing waits for its own children before any other exit hook runs.
        Finalize(self, self._close, exitpriority=20)

    def evaluate(
        self, template: fitting.Template, tasks: list[tuple[fitting.Fit, np.ndarray]]
    ) -> fitting.Answer:
        """Each fit's predictions at its rows or, if asked, its probability of each class."""
        with self._claimed(tasks[0][0].digest) as worker:
            letter = mailbox.put(
                Path(self._mailboxes.name, str(worker)), (template, tasks, sys.path)
            )
            try:
                return self._executors[worker].submit(fitting.answer, letter).result()
            except BrokenProcessPool:  # it crashed, which must not spoil later runs
                self._executors[worker] = _executor()
                raise

    def _close(self) -> None:
        for executor in self._executors:
            executor.shutdown(kill_workers=True)
        self._mailboxes.cleanup()

    @contextmanager
    def _claimed(self, digest: bytes) -> Iterator[int]:
        with self._changed:
            holder = self._holder.get(digest)
            self._changed.wait_for(lambda: self._idle if holder is None else holder in self._idle)
            worker = self._holder[digest] = self._idle[-1] if holder is None else holder
            self._idle.remove(worker)
            if len(self._holder) > fitting.KEPT_FITS * len(self._executors):
                self._holder.popitem(last=False)
        try:
            yield worker
        finally:
            with self._changed:
                self._idle.append(worker)
                self._changed.notify_all()


def _executor() -> ProcessPoolExecutor:
    """Its process starts with the first call, and never runs the user's script again."""
    return ProcessPoolExecutor(
        1, timeout=IDLE_SECONDS, initializer=fitting.prepare, env=_ONE_THREAD | _KEEP_MEMORY
    )


def shared() -> Workers:
    """This process's workers."""
    with _starting:
        return _started()


@cache
def _started() -> Workers:
    return Workers(cpu_count())
