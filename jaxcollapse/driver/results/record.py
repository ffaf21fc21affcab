"""A workflow or a kernel as text for a saved run, and a built-in workflow back from it."""

import dataclasses
import json
from typing import Any

import jax
import numpy as np

from ...sampling.choose import BUILT_IN
from ...workflows import Workflow


def describe(module: Any) -> str:
    """JSON with the class under ``type`` and every field under its own name."""
    return json.dumps(module, default=_plain, sort_keys=True)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return np.asarray(value).tolist()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        kind = type(value)
        ours = kind.__module__.startswith("jaxcollapse.")
        name = kind.__name__ if ours else f"{kind.__module__}.{kind.__qualname__}"
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value)} | {"type": name}
    return getattr(value, "__qualname__", type(value).__qualname__)


def restore_workflow(text: str) -> Workflow:
    """The built-in workflow that ``describe`` wrote. No code is ever loaded from a file."""
    settings = json.loads(text)
    name = settings.pop("type")
    for kind in BUILT_IN:
        if kind.__name__ == name:
            return kind(**settings)
    raise ValueError(f"this run used your own workflow, {name}: pass it as chain")
