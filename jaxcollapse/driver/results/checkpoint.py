"""Saving a run as it goes, and taking it up again."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from . import storage
from .layout import differences

INTERVAL = 2.0  # seconds between saves, unless saving would then take over a tenth of the time
_REMEDY = "choose another out, or overwrite it"


def saved_seeds(path: Path, run: xr.Dataset, seeds: int) -> dict[str, Any]:
    """What a ``Tally`` can restore from a file of this same run; nothing if there is no file."""
    if not path.exists():
        return {}
    try:
        saved = storage.load(path)
    except ValueError as error:
        raise FileExistsError(f"{error}: {_REMEDY}") from None
    if changed := differences(run, saved):
        listed = ", ".join(map(str, changed))
        raise FileExistsError(f"{path} holds a different run (other {listed}): {_REMEDY}")
    if not run.attrs["summary"]:
        if "risk" not in saved or not np.array_equal(saved["seed"], np.arange(len(saved["risk"]))):
            raise FileExistsError(f"{path} holds only a selection from this run: {_REMEDY}")
        return {"risk": saved["risk"].values[:seeds]}
    if (done := saved.attrs["seeds"]) > seeds:
        raise FileExistsError(f"{path} sums up {done} seeds, so seeds must be at least that")
    names = "sample_mean", "sample_scatter", "first_seed"
    return {"seeds": done} | {name: saved[name].values for name in names}


def require_same_draws(saved: np.ndarray, repeated: np.ndarray) -> None:
    """Refuse to mix seeds from two versions of the code, such as an edited workflow or kernel."""
    tolerance = float(np.finfo(repeated.dtype).eps) ** (1 / 3)
    floor = tolerance**4 * np.nan_to_num(np.median(saved))  # an exact fit's risk is all rounding
    if not np.allclose(saved, repeated, rtol=tolerance, atol=floor, equal_nan=True):
        raise FileExistsError(
            f"out holds these settings, but its seed 0 no longer comes out the same, "
            f"so the code has changed: {_REMEDY}"
        )


class Saver:
    """Writes the result whenever it is due and has more seeds than the file."""

    def __init__(self, path: Path | None, seeds: int, result: Callable[[], xr.Dataset]) -> None:
        self.path, self.seeds, self.result = path, seeds, result
        self.due = time.monotonic() + INTERVAL

    def save(self, seeds: int, *, now: bool = False) -> None:
        start = time.monotonic()
        if self.path and seeds > self.seeds and (now or start >= self.due):
            storage.write_netcdf(self.result(), self.path)
            end = time.monotonic()
            self.seeds, self.due = seeds, end + max(INTERVAL, 10 * (end - start))
