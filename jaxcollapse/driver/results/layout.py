"""The layout of a result, which is also the format of a saved run. See docs/saving.md."""

import hashlib
import platform
from collections.abc import Hashable
from functools import cache
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
import xarray as xr

from ..experiment import Experiment, Options
from .grid import CELL, indexed
from .tally import Tally

FORMAT_VERSION = 1


def identity(experiment: Experiment, options: Options) -> xr.Dataset:
    """All that two runs must share for one to continue the other."""
    attrs = experiment.inputs.attrs | {
        "key": np.uint64(options.key),
        "precision": options.dtype.name,
        "summary": int(options.summary),
    }
    return indexed(xr.Dataset(experiment.inputs.variables, experiment.grid.coords(), attrs))


def fingerprint(run: xr.Dataset) -> str:
    """A hash of an identity, to compare across processes."""
    digest = hashlib.sha256(repr(sorted(run.attrs.items())).encode())
    for name in sorted(map(str, run.variables)):
        digest.update(run[name].values.tobytes())
    return digest.hexdigest()


def differences(run: xr.Dataset, saved: xr.Dataset) -> list[Hashable]:
    """The parts of an identity that a saved run does not share."""
    attributes = [k for k, v in run.attrs.items() if not np.array_equal(saved.attrs.get(k, ()), v)]
    variables = [k for k, v in run.variables.items() if k not in saved or not v.equals(saved[k])]
    if "lam" in variables or "T" in variables:  # the table of ridges only repeats these
        variables = [name for name in variables if name != "ridge"]
    return [*variables, *attributes]


def assemble(run: xr.Dataset, experiment: Experiment, tally: Tally, theory: Any) -> xr.Dataset:
    """The result for the seeds done so far."""
    seeds, mean, scatter = tally.moments()
    stderr = np.sqrt(scatter / (seeds * (seeds - 1.0))) if seeds > 1 else np.full_like(mean, np.nan)
    cells: dict[str, Any] = {
        "risk_mean": np.where(experiment.infinite_mean, np.inf, mean),
        "risk_stderr": np.where(experiment.infinite_variance, np.inf, stderr),
        "theory": np.broadcast_to(np.nan if theory is None else theory, mean.shape).astype(float),
    }
    variables: dict[Any, Any] = {}
    if tally.samples is None:
        cells |= {"sample_mean": mean, "sample_scatter": scatter, "first_seed": tally.first}
    else:
        variables = {"seed": np.arange(seeds), "risk": (("seed", *CELL), tally.samples)}
    variables |= {name: (CELL, values) for name, values in cells.items()}
    devices = f"{jax.device_count()} x {jax.local_devices()[0].device_kind}"
    attrs = run.attrs | {"seeds": seeds, "format_version": FORMAT_VERSION, "device": devices}
    variables = dict(experiment.inputs.variables) | variables
    return indexed(xr.Dataset(variables, experiment.grid.coords(), attrs | _versions()))


@cache
def _versions() -> dict[str, str]:
    packages = {
        f"{name}_version": version(name) for name in ("jaxcollapse", "jax", "jaxlib", "numpy")
    }
    return packages | {"python_version": platform.python_version()}
