"""What a worker does: fit a copy of an estimator, or recall that fit, and evaluate it."""

import gc
import inspect
import pickle
import signal
import sys
import warnings
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np

from .mailbox import Letter

# A generator is asked for labels again by each downstream stage, so the latest fits are kept.
KEPT_FITS = 256
KEPT_ROWS = 2**15  # of their training rows, for each of which a forest takes about 10 kB


class Template(NamedTuple):
    """An estimator that was never fitted, and how to use it.

    Attributes:
        seeded: the names of its ``random_state`` settings, nested ones too.
        weights: the keyword by which ``fit`` takes row weights.
        classes: how many there are; 0 for regression.
        chances: give the probability of each class, in place of predictions.
        keep: its fits will be asked for again.
    """

    pickled: bytes
    seeded: tuple[str, ...]
    weights: str | None
    classes: int
    chances: bool
    keep: bool


class Fit(NamedTuple):
    """All that decides a fitted model, and a digest of all but ``X``. Equal weights are None."""

    digest: bytes
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None
    seed: tuple[int, ...]


class Answer(NamedTuple):
    """The values of each fit, and the warnings that were given on the way."""

    values: list[np.ndarray]
    warned: set[str]


_models: OrderedDict[bytes, tuple[Any, np.ndarray]] = OrderedDict()
_validated: set[bytes] = set()


def prepare() -> None:
    """Keep to one core, and leave Ctrl-C to the parent, which saves the finished seeds."""
    import joblib

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    joblib.parallel_config(backend="sequential")
    gc.set_threshold(20_000)  # a fit makes many objects, and few cycles


def answer(letter: Letter) -> Answer:
    """``Workers.evaluate``. The estimator gets copies, as it may keep its inputs or change them."""
    import sklearn
    from sklearn.base import BaseEstimator

    template, tasks, sys.path[:] = letter.open()  # the path may have grown since this began
    known = template.pickled in _validated  # its settings need checking only once
    with (
        warnings.catch_warnings(record=True) as caught,
        sklearn.config_context(skip_parameter_validation=known),
    ):
        warnings.resetwarnings()  # an ensemble installs every filter again for each member
        warnings.simplefilter("ignore", DeprecationWarning)
        values = [_values(template, fit, X.copy()) for fit, X in tasks]
    if not known:
        _validated.add(template.pickled)
        _remember_signatures(BaseEstimator)
    return Answer(values, {f"{each.category.__name__}: {each.message}" for each in caught})


def _remember_signatures(kind: type) -> None:
    """An ensemble would work out its members' signature five times for each of them."""
    if inspect.isfunction(constructor := vars(kind).get("__init__")):
        constructor.__signature__ = inspect.signature(constructor)  # type: ignore[attr-defined]
    subclasses: list[type] = kind.__subclasses__()
    for subclass in subclasses:
        _remember_signatures(subclass)


def _values(template: Template, fit: Fit, X: np.ndarray) -> np.ndarray:
    if template.classes and np.ptp(fit.y) == 0:  # a total collapse, which many refuse to fit
        only = np.arange(template.classes) == fit.y[0] if template.chances else fit.y[0]
        return np.broadcast_to(only, (len(X), *np.shape(only)))
    model = _fitted(template, fit)
    if template.chances:
        found = np.zeros((len(X), template.classes))
        found[:, model.classes_] = model.predict_proba(X)
        return found
    return np.reshape(model.predict(X), len(X))


def _fitted(template: Template, fit: Fit) -> Any:
    if (kept := _models.get(fit.digest)) and np.array_equal(kept[1], fit.X):
        return kept[0]
    model = pickle.loads(template.pickled)  # a fresh copy, sooner than ``clone`` makes one
    if template.seeded:
        seeds = np.random.SeedSequence(fit.seed).generate_state(len(template.seeded)) >> 1
        model.set_params(**dict(zip(template.seeded, seeds.tolist(), strict=True)))
    weights = {} if fit.weight is None else {str(template.weights): fit.weight.copy()}
    model.fit(fit.X.copy(), fit.y.astype(int) if template.classes else fit.y.copy(), **weights)
    if template.keep:
        _models[fit.digest] = model, fit.X.copy()
        while len(_models) > KEPT_FITS or (len(_models) > 1 and _kept_rows() > KEPT_ROWS):
            _models.popitem(last=False)
    return model


def _kept_rows() -> int:
    return sum(len(rows) for _, rows in _models.values())
