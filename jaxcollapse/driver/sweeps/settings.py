"""The numeric settings of a scenario: their names, and a scenario with other values for them.

A setting's path leads to it from the arguments, as ``("chain", "verifier", "noise")`` does.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import equinox as eqx
import numpy as np

from ...core import Synthetic
from ...estimators import Scikit
from ...sources import Problem
from ..results.grid import CELL
from .scenario import Scenario

Path = tuple[str, ...]

WHOLE = {"d", "T", "T0", "width", "subsample", "degree"}
_OPTIONAL = {"real_weight", "subsample", "gamma", "shift", "shift_variance", "noise"}
_TAKEN = {*CELL, "ell", "ridge", "seed", "mode", "risk", "theory", "bias", "variance", "rho"}


def paths(scenario: Scenario) -> dict[str, Path]:
    """Each setting that is one number, under its shortest clear name."""
    found: dict[str, Path] = {name: (name,) for name in ("sigma", "real_fraction", "real_weight")}
    if isinstance(scenario.problem, Problem) and (family := scenario.problem.family):
        found |= {name: ("problem", name) for name in family.settings}
    for owner in "chain", "estimator", "synthetic", "verifier":
        for path in _numbers(_part(scenario, owner), (owner,)):
            short = [step for step in path if step not in ("estimator", "kernel")]
            name = short[1] if len(path) == 2 and owner == "chain" else ".".join(short)
            found[".".join(path) if name in found or name in _TAKEN else name] = path
    return found


def path_of(name: str, known: Mapping[str, Path], argument: str) -> Path:
    """The path that a short or a full name stands for."""
    if name in known:
        return known[name]
    if isinstance(name, str) and (path := tuple(name.split("."))) in known.values():
        return path
    raise ValueError(f"{argument} names {name!r}, but the settings here are {', '.join(known)}")


def is_whole(scenario: Scenario, path: Path) -> bool:
    """Whether a setting counts something."""
    value: object = scenario
    for step in path:
        value = _fields(value).get(step)
    return path[-1] in WHOLE or (len(path) > 1 and isinstance(value, int))


def owner(scenario: Scenario, path: Path) -> str:
    """The argument that holds a setting."""
    return "problem" if path == ("sigma",) and isinstance(scenario.problem, Problem) else path[0]


def rebuilt(scenario: Scenario, name: str, values: Mapping[Path, Any]) -> Any:
    """One argument, with those of the values that it holds."""
    if name == "problem":
        problem = scenario.problem
        assert isinstance(problem, Problem)
        sigma = values.get(("sigma",), problem.sigma)
        if own := {path[1]: value for path, value in values.items() if path[0] == "problem"}:
            assert problem.family is not None
            return problem.family.problem(sigma, **own)
        return _replaced(problem, {("sigma",): sigma})
    if (name,) in values:
        return values[name,]
    return _replaced(_part(scenario, name), _within(values, name))


def _replaced(part: Any, values: Mapping[Path, Any]) -> Any:
    changes = {}
    for name in {path[0] for path in values}:
        if (name,) in values:
            changes[name] = _like(_fields(part)[name], values[name,])
        else:
            changes[name] = _replaced(_part(part, name), _within(values, name))
    if hasattr(part, "replace"):
        return part.replace(**changes)
    try:
        return dataclasses.replace(part, **changes)
    except TypeError as error:
        raise ValueError(
            f"{type(part).__name__} cannot be made again from its fields ({error}): "
            "give it a method replace(**changes)"
        ) from None


def _within(values: Mapping[Path, Any], name: str) -> dict[Path, Any]:
    return {path[1:]: value for path, value in values.items() if path[0] == name}


def _like(old: object, value: Any) -> Any:
    """A user's own class may not convert its fields, so each keeps its type."""
    if eqx.is_array(old):
        return np.asarray(value, np.result_type(np.asarray(old), np.asarray(value)))
    return float(value) if isinstance(old, float) else value


def _part(holder: Any, name: str) -> Any:
    """No ``Synthetic`` is the same as an empty one, whose settings can be named."""
    part = getattr(holder, name)
    return Synthetic() if part is None and name == "synthetic" else part


def _fields(part: Any) -> dict[str, Any]:
    if isinstance(part, Scikit):  # a parameter that is None may take a number
        given = part.snapshot.estimator.get_params()
        return {k: 0 if v is None else v for k, v in given.items() if "random_state" not in k}
    if not dataclasses.is_dataclass(part):
        return {}
    return {f.name: getattr(part, f.name) for f in dataclasses.fields(part) if f.init and f.repr}


def _numbers(part: object, path: Path) -> Iterator[Path]:
    for name, value in _fields(part).items():
        if isinstance(value, int | float) or eqx.is_array(value):
            if np.asarray(value).dtype.kind in "iuf" and not np.ndim(value):
                yield (*path, name)
        elif value is None and name in _OPTIONAL:
            yield (*path, name)
        elif name == "synthetic" or isinstance(value, eqx.Module):
            yield from _numbers(_part(part, name), (*path, name))
