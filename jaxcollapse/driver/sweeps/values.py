"""The values that ``sweep`` gives a setting: an axis of its own, or a tie to other axes."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from ...core import checks
from ...core.checks import Numbers

Tie = Callable[..., float] | str | xr.DataArray
SweepValues = Mapping[str, Numbers | Tie]

MOST_POINTS = 100_000
_NUMBER = checks.Rule("a number", lambda x: ~np.isnan(x))
_DECIMAL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_POWER_LAW = re.compile(rf"(?:({_DECIMAL})\*)?([A-Za-z_][\w.]*)(?:(?:\^|\*\*)({_DECIMAL}))?")


def is_tie(name: str, sweep: SweepValues) -> bool:
    """Whether a setting follows other settings."""
    given = sweep[name]
    if isinstance(given, xr.DataArray):
        return set(given.dims) <= sweep.keys() - {name}
    return isinstance(given, str) or callable(given)


def axis(name: str, given: Any, whole: bool) -> xr.Variable:
    """The coordinate of an axis."""
    if isinstance(given, range):
        require_few(len(given))
    values = np.atleast_1d(checks.concrete("sweep", _NUMBER(f"sweep[{name!r}]", given, (0, 1))))
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < len(values):
        raise ValueError(f"sweep[{name!r}] has {distinct[counts > 1][0]:g} more than once")
    return xr.Variable(name, _typed(values, whole))


def tied(
    name: str, tie: Any, known: Mapping[str, xr.Variable], whole: bool, rounded: bool
) -> xr.Variable:
    """A tie's values, over the axes that it depends on."""
    if isinstance(tie, xr.DataArray):
        values = tie.variable.to_base_variable()
        for dim, size in values.sizes.items():
            if dim not in known or known[str(dim)].sizes != {dim: size}:
                raise ValueError(f"sweep[{name!r}] must have one value for each of the axis {dim}")
    else:
        function, leaders = _function(name, tie, known)
        each = np.vectorize(function, otypes=[object])
        values = xr.apply_ufunc(each, *(known[leader] for leader in leaders))
    numbers = _NUMBER(f"sweep[{name!r}]", values.values.tolist())
    return xr.Variable(values.dims, _typed(numbers.round() if rounded else numbers, whole))


def require_few(points: int) -> None:
    if points > MOST_POINTS:
        raise ValueError(f"sweep may have at most {MOST_POINTS:,} points, but has {points:,}")


def _function(name: str, tie: Any, known: Collection[str]) -> tuple[Callable, list[str]]:
    """The tie as a function, and the settings that it takes."""
    if isinstance(tie, str):
        if not (match := _POWER_LAW.fullmatch(tie.replace(" ", ""))):
            raise ValueError(f"sweep[{name!r}] is {tie!r}, but a tie reads like '2*d' or 'd^1.5'")
        factor, power, asked = float(match[1] or 1), float(match[3] or 1), [match[2]]

        def function(value: float) -> float:
            with np.errstate(all="ignore"):
                return factor * np.float64(value) ** power
    else:
        parameters = inspect.signature(tie).parameters.values()
        function, asked = tie, [p.name for p in parameters if p.default is p.empty]
    spellings = {leader.replace(".", "_"): leader for leader in known} | {k: k for k in known}
    if not asked or not set(asked) <= spellings.keys():
        raise ValueError(
            f"sweep[{name!r}] is tied to {', '.join(asked) or 'nothing'}, but the axes and "
            f"earlier ties are: {', '.join(known) or 'none'}"
        )
    return function, [spellings[leader] for leader in asked]


def _typed(values: np.ndarray, whole: bool) -> np.ndarray:
    """Integers for a setting that counts, if they are; else the user's float64 values."""
    integers = whole and checks.index.holds(abs(values)).all()
    return values.astype(np.int64 if integers else np.float64)
