"""The literal process, batched over seeds on a GPU, in whichever of PyTorch and CuPy is there."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from .peers import Job

BATCH_ENTRIES = 2**28  # of one batch of design matrices: 2 GB


class Backend(NamedTuple):
    """A NumPy-like module, and the three things that such modules spell differently."""

    xp: Any
    send: Callable[[np.ndarray], Any]
    fetch: Callable[[Any], np.ndarray]
    normal: Callable[[tuple[int, ...]], Any]


def torch_backend(device: str) -> Backend:
    torch = import_module("torch")
    return Backend(
        torch,
        lambda array: torch.tensor(array, device=device),
        lambda tensor: tensor.cpu().numpy(),
        lambda shape: torch.randn(shape, dtype=torch.float64, device=device),
    )


def available() -> dict[str, Backend]:
    found = {}
    if find_spec("torch") and import_module("torch").cuda.is_available():
        found["PyTorch"] = torch_backend("cuda")
    if find_spec("cupy") and (cupy := import_module("cupy")).cuda.is_available():
        found["CuPy"] = Backend(cupy, cupy.asarray, cupy.asnumpy, cupy.random.standard_normal)
    return found


def literal(backend: Backend, job: Job, seeds: int) -> np.ndarray:
    """The risk over (seed, n, λ), by normal equations and one eigh. Needs T0 and T above d."""
    xp, d = backend.xp, job.problem.d
    spectrum, w0, lams = map(backend.send, (job.problem.spectrum, job.problem.w0, job.lams))
    block = max(BATCH_ENTRIES // (seeds * d), 1)

    def moments(T: int) -> tuple[Any, Any]:
        total = 0
        for start in range(0, T, block):
            rows = backend.normal((seeds, min(block, T - start), d + 1))
            total = total + rows.swapaxes(1, 2) @ rows
        root = spectrum[:, None] ** 0.5
        return root * total[:, :-1, :-1] * root.T, root * total[:, :-1, -1:]

    models = [xp.broadcast_to(w0[:, None], (seeds, d, 1))]
    for _ in range(job.n):
        step = xp.linalg.solve(*moments(int(job.chain.T0)))
        models.append(models[-1] + float(job.chain.sigma0) * step)
    gram, noise = moments(job.T)
    values, basis = xp.linalg.eigh(gram)
    right = gram @ xp.concatenate(models, 2) + float(job.problem.sigma) * noise
    shrunk = (basis.swapaxes(1, 2) @ right)[..., None] / (values[..., None, None] + job.T * lams)
    errors = basis @ shrunk.reshape(seeds, d, -1) - w0[:, None]
    return backend.fetch(spectrum @ errors**2).reshape(seeds, job.n + 1, -1)
