"""The host's side of a scikit-learn estimator: its settings, and the calls to the workers."""

import hashlib
import inspect
import warnings
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from ..core import host
from ..core.numerics import Values
from ..workers.fitting import Fit, Template

Place = tuple[int, ...]  # in a batch


class Lesson(NamedTuple):
    """All that decides a fit. Rows of weight 0 are left out."""

    X: Values
    y: Values
    weight: Values
    seed: Values


@dataclass(frozen=True)
class Snapshot:
    """An unfitted copy of an estimator. Equal ones share their compiled programs.

    The pickle goes to this process's own workers, and into no file.
    """

    estimator: Any = field(compare=False)
    pickled: bytes = field(repr=False)

    @classmethod
    def of(cls, estimator: Any) -> "Snapshot":
        from joblib.externals.loky.backend.reduction import dumps
        from sklearn import clone

        if not hasattr(estimator, "predict"):
            raise ValueError(f"estimator must predict, but {type(estimator).__name__} cannot")
        unfitted = clone(estimator)
        return cls(unfitted, bytes(dumps(unfitted)))

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    @property
    def classifies(self) -> bool:
        from sklearn.base import is_classifier

        return hasattr(self.estimator, "__sklearn_tags__") and is_classifier(self.estimator)

    @cached_property
    def seeded(self) -> tuple[str, ...]:
        """The names of its ``random_state`` settings, nested ones too."""
        names = self.estimator.get_params(deep=True)
        return tuple(sorted(name for name in names if name.split("__")[-1] == "random_state"))

    @cached_property
    def weights(self) -> str | None:
        """The keyword by which its ``fit`` takes row weights, if it does."""
        return _weight_keyword(self.estimator)


def _weight_keyword(estimator: Any) -> str | None:
    from sklearn.utils.validation import has_fit_parameter

    if hasattr(estimator, "steps"):  # a pipeline hands them to its last step by name
        name, last = estimator.steps[-1]
        return (inner := _weight_keyword(last)) and f"{name}__{inner}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    parameters = inspect.signature(estimator.fit).parameters.values()
    passes_on = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    inside = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    return _weight_keyword(inside) if passes_on and inside is not None else None


def evaluate(
    snapshot: Snapshot, template: Template, X: np.ndarray, *lesson: np.ndarray
) -> np.ndarray:
    """The values at ``X`` of a batch of lessons. One with NaN in it, or no rows, gives NaN."""
    from ..workers import pool  # it needs joblib, which comes with scikit-learn

    axes = X.ndim - 2
    batch = np.broadcast_shapes(*(array.shape[:axes] for array in (X, *lesson)))
    found = np.full(
        (*batch, X.shape[-2], *([template.classes] if template.chances else [])), np.nan
    )
    tasks = _tasks(snapshot, batch, X, Lesson(*lesson))
    if not tasks:
        return found
    try:
        answer = pool.shared().evaluate(template, list(tasks.values()))
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise host.failure(f"estimator {snapshot.name} failed with {cause}") from error
    for message in answer.warned:
        warnings.warn(f"estimator {snapshot.name} gave a {message}", stacklevel=1)
    for place, values in zip(tasks, answer.values, strict=True):
        found[place] = values
    return found


def _tasks(
    snapshot: Snapshot, batch: Place, X: np.ndarray, lessons: Lesson
) -> dict[Place, tuple[Fit, np.ndarray]]:
    """The fit and the rows at each place. Rows that several share are sent once."""

    def own(array: np.ndarray, place: Place) -> Place:
        return tuple(min(i, length - 1) for i, length in zip(place, array.shape, strict=False))

    @cache
    def training_rows(place: Place, live: bytes) -> np.ndarray:
        rows, mask = lessons.X[place], np.frombuffer(live, bool)
        return rows if mask.all() else rows[mask]

    tasks, asked = {}, cache(X.__getitem__)
    for place in np.ndindex(batch):
        y, weight, seed = (array[own(array, place)] for array in lessons[1:])
        live = weight != 0
        y, weight = y[live], weight[live]
        if live.any() and np.isfinite(y).all() and np.isfinite(weight).all():
            rows = training_rows(own(lessons.X, place), live.tobytes())
            parts = snapshot.pickled, y.data, weight.data, seed.data
            digest = hashlib.sha256(b"".join(parts)).digest()
            fit = Fit(digest, rows, y, None if (weight == 1).all() else weight, seed.tolist())
            tasks[place] = fit, asked(own(X, place))
    return tasks
