"""The settings of another library's model, as plain JSON that tells two models apart."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping
from functools import partial
from inspect import isclass, isroutine

import equinox as eqx
import numpy as np

LISTED = 32  # a larger array is recorded by its hash


def settings(value: object, depth: int = 16) -> object:
    """Classes and functions are named, never stored. ``depth`` ends any cycle of references."""
    inner = partial(settings, depth=depth - 1)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.generic) or eqx.is_array(value):
        array = np.asarray(value)
        if array.size <= LISTED or array.dtype == object:
            return inner(array.tolist())
        return {"shape": list(array.shape), "sha256": hashlib.sha256(array.tobytes()).hexdigest()}
    if isinstance(value, slice | range):
        return repr(value)
    if isclass(value) or isroutine(value) or hasattr(value, "__name__") or not depth:
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    package = ".".join(part for part in type(value).__module__.split(".") if part[:1] != "_")
    named = {name: inner(item) for name, item in _attributes(value).items()}
    return named | {"type": f"{package}.{type(value).__qualname__}".lstrip(".")}


def _attributes(value: object) -> dict[str, object]:
    if hasattr(value, "get_params"):
        return value.get_params(deep=False)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, partial):
        return {"function": value.func, "args": value.args, "keywords": value.keywords}
    return {name: item for name, item in getattr(value, "__dict__", {}).items() if name[0] != "_"}
