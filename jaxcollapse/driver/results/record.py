"""A workflow or a part of a stage as text for a saved run, and the package's own back from it."""

import copy
import dataclasses
import json
from typing import Any

import jax
import numpy as np

from ...core import Synthetic, Verifier
from ...estimators import KernelRidge, Projection, Ridge
from ...estimators.kernel_functions import RBF, Linear, Polynomial
from ...workflows import Accumulate, Blend, Chain, Distil, Workflow

_WORKFLOWS = Chain, Blend, Accumulate, Distil
_PARTS = Synthetic, Verifier, Ridge, Projection, KernelRidge, RBF, Polynomial, Linear
_KNOWN: dict[str, type] = {kind.__name__: kind for kind in _WORKFLOWS + _PARTS}


def describe(module: object) -> str:
    """JSON with the class under ``type``, and every field that is set under its own name."""
    return json.dumps(module, default=_plain, sort_keys=True)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return np.asarray(value).tolist()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        kind = type(value)
        ours = kind.__module__.startswith("jaxcollapse.")
        name = kind.__name__ if ours else f"{kind.__module__}.{kind.__qualname__}"
        fields = {
            f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr or not ours
        }
        return {key: field for key, field in fields.items() if field is not None} | {"type": name}
    return getattr(value, "__qualname__", type(value).__qualname__)


def restore(text: str, argument: str = "chain") -> Any:
    """The object that ``describe`` wrote. No code is ever loaded from a file."""

    def build(settings: dict[str, Any]) -> Any:
        name = settings.pop("type", None)
        if name not in _KNOWN:
            raise ValueError(f"this run used your own class, {name}: pass it as {argument}")
        return _KNOWN[name](**settings)

    return json.loads(text, object_hook=build)


def without_estimator(chain: Workflow) -> Workflow:
    """A settled workflow that again leaves the estimator to the downstream stage."""
    chain = copy.copy(chain)
    object.__setattr__(chain, "estimator", None)
    return chain
