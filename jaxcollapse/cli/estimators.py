"""``--estimator``: a model by its name, and the case in which it is fitted."""

import ast
import dataclasses
import inspect
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..core import Estimator, checks
from ..estimators import KernelRidge, Network, Projection, Ridge, Sampled
from ..estimators.foreign import as_estimator
from ..estimators.kernel_functions import RBF
from . import flags, setting
from .data import case_of, read
from .invocation import together
from .setting import Case


def _kernel(gamma: float | None = None) -> KernelRidge:
    return KernelRidge(RBF(gamma))


def _projection(width: float = 100) -> Projection:
    return Projection(width)


OURS: dict[str, Callable[..., Estimator]] = {
    "ridge": lambda: Ridge(),
    "kernel": _kernel,
    "projection": _projection,
    "network": Network,
}
SCIKIT = {  # the module, and the class without its ending of Regressor or Classifier
    "forest": ("ensemble", "RandomForest"),
    "boosting": ("ensemble", "HistGradientBoosting"),
    "neighbours": ("neighbors", "KNeighbors"),
}
_SPELLINGS = {"neighbors": "neighbours", "knn": "neighbours"}
_NOT_FOR_FLAGS = {"model", "classes", "random_state", "n_jobs"}


def case(
    linear: flags.Linear,
    source: flags.Data,
    model: flags.Model,
    generators: flags.Generators,
    downstream: flags.Downstream,
) -> Case:
    """The case of ``simulate``: a data set if one is named, and else a linear problem."""
    data = None
    if source.data or source.mnist:
        flags.refuse(flags.given(linear).keys() - source._fields, "does not go with a data set")
        data = together(lambda: read(source))
    else:
        named = [k for k, v in source._asdict().items() if v is not None]
        flags.refuse([k for k in named if k not in linear._fields], "needs --data")
    if downstream.width is not None and (model.estimator or data is not None):
        flags.refuse(["width"], "does not go with --estimator or a data set: use --setting width=")
    name = (model.estimator or ("ridge" if data is None else "kernel")).lower()
    estimator = _estimator(_SPELLINGS.get(name, name), model, bool(data and data.classes))
    words = [name, *(model.setting or []), *(["sampled labels"] if model.sampled else [])]

    if not estimator.has_ridge:
        ridges = flags.given(generators).keys() | flags.given(downstream).keys()
        flags.refuse(ridges & {"lam", "ell", "lam0"}, f"does not apply to --estimator {name}")
    if not (estimator.has_ridge and estimator.needs_lam) and not downstream.ell:
        downstream = downstream._replace(lam=downstream.lam or [estimator.default_lam])
    generators = generators._replace(lam0=generators.lam0 or [estimator.default_lam])
    if data is not None:
        found = case_of(data, source, ", ".join(words), generators, downstream)
        found = dataclasses.replace(found, problem=data)
    else:
        found = together(lambda: setting.linear(linear, generators, downstream))
        if estimator.is_ridge:
            return found
        found = dataclasses.replace(found, subject=", ".join([*words, found.subject]))
    return dataclasses.replace(found, stage=found.stage | {"estimator": estimator})


def _estimator(name: str, model: flags.Model, classes: bool) -> Estimator:
    checks.choice("--estimator", name, (*OURS, *SCIKIT))
    make = OURS[name] if name in OURS else _scikit_class(name, classes)
    settings = dict(map(_setting, model.setting or []))
    known = [each for each in inspect.signature(make).parameters if each not in _NOT_FOR_FLAGS]
    for unknown in settings.keys() - set(known):
        raise ValueError(
            f"--setting names {unknown!r}, but those of {name} are: {', '.join(known) or 'none'}"
        )
    estimator = as_estimator(make(**settings))
    if model.sampled and not classes:
        raise ValueError("--sampled needs a data set with classes: give --classify")
    return Sampled(estimator) if model.sampled else estimator


def _scikit_class(name: str, classes: bool) -> Any:
    if not find_spec("sklearn"):
        raise ImportError(f"--estimator {name} needs scikit-learn: pip install scikit-learn")
    module, stem = SCIKIT[name]
    ending = "Classifier" if classes else "Regressor"
    return getattr(import_module(f"sklearn.{module}"), stem + ending)


def _setting(text: str) -> tuple[str, object]:
    """A number, True, False or None as Python reads it. Anything else stays text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise ValueError(f"--setting must be NAME=VALUE, not {text!r}")
    try:
        return name.replace("-", "_"), ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name.replace("-", "_"), value
