"""``rerun``: a simulation again, from what its result records."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from ..core import Schedule
from ..sources import Problem
from .results import inputs, record, storage
from .simulation import simulate

_AS_STORED = (
    "seeds",
    "key",
    "method",
    "real_fraction",
    "real_weight",
    "features",
    "route",
    "precision",
)


def rerun(saved: xr.Dataset | storage.PathLike, **changes: Any) -> xr.Dataset:
    """Repeat a run of ``simulate`` from its result or its file, with any arguments changed.

    ``rerun("run.nc", seeds=5000, out="run.nc")`` extends a file. A run on a data set does not
    hold its rows, so pass them again as ``problem``.
    """
    result = saved if isinstance(saved, xr.Dataset) else storage.load(saved)
    attrs = result.attrs
    if attrs.get("model") not in ("linear", "kernel", "data"):
        raise ValueError(f"saved must be a run of simulate, not of model {attrs.get('model')!r}")
    arguments: dict[str, Any] = {name: attrs[name] for name in _AS_STORED if name in attrs}
    arguments |= {name: bool(attrs[name]) for name in ("average", "summary") if name in attrs}
    arguments |= {"n": result["n"].values, "T": np.atleast_1d(result["T"]), "lam": _ridges(result)}
    for name in {"chain", *inputs.PARTS} & attrs.keys() - changes.keys():
        arguments[name] = record.restore(attrs[name], name)
    if attrs["model"] == "linear":
        arguments["problem"] = Problem(
            result["spectrum"].values, result["w0"].values, attrs["sigma"]
        )
    elif "problem" not in changes:
        raise ValueError("this run was on a data set, which it does not hold: pass it as problem")
    else:
        arguments["sigma"] = attrs["sigma"]
    if "kernel" in attrs and "estimator" not in changes:
        text = f'{{"type": "KernelRidge", "kernel": {attrs["kernel"]}}}'
        arguments["estimator"] = record.restore(text, "estimator")
    return simulate(**arguments | changes)


def _ridges(result: xr.Dataset) -> np.ndarray | Callable[[float], np.ndarray]:
    if "lam" in result.coords:
        return result["lam"].values
    if "ell" in result.coords:
        return Schedule(result["ell"].values, result["ell"].attrs["scale"])
    sizes = np.atleast_1d(result["T"])
    stored = dict(zip(sizes, result["ridge"].values.reshape(len(sizes), -1), strict=True))

    def lookup(T: float) -> np.ndarray:
        if T not in stored:
            raise ValueError(
                f"lam was a function, saved only at the run's T: pass lam for T = {T:g}"
            )
        return stored[T]

    return lookup
