"""Any regressor, classifier or pipeline of scikit-learn's as the estimator of a stage."""

import copy
import dataclasses
from functools import partial
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..core import Classifier, Design, Estimator, EstimatorError, host
from ..core.classifier import indicators, needs_classes
from ..core.estimator import ScikitLike
from ..core.numerics import poison
from ..workers.fitting import Template
from . import scikit_host
from .scikit_host import Lesson, Snapshot


class Scikit(Classifier):
    """A model is carried as its rows, labels and seed, and fitted by the worker that evaluates it.

    ``simulate`` and the workflows wrap an estimator in this themselves. Each fit has a fresh
    copy, in which every ``random_state`` follows from the seed.
    """

    snapshot: Snapshot = eqx.field(static=True)
    classes: int = eqx.field(static=True, default=0, repr=False)

    has_ridge: ClassVar[bool] = False
    on_host: ClassVar[bool] = True
    nan_cause: ClassVar[str] = "a fit predicted NaN, or was given a label that is no class"

    @classmethod
    def of(cls, estimator: ScikitLike) -> Self:
        """From the estimator's settings as they are now."""
        return cls(Snapshot.of(estimator))

    def replace(self, **settings: object) -> Self:
        """A copy with some settings changed, under the names that ``set_params`` takes."""
        return self.of(copy.deepcopy(self.snapshot.estimator).set_params(**settings))

    def for_regression(self) -> Estimator:
        if self.snapshot.classifies:
            raise needs_classes(self.snapshot.name)
        return self

    def for_classes(self, classes: int) -> Self:
        if not self.snapshot.classifies:
            raise ValueError(
                f"estimator {self.snapshot.name} is no classifier, but the data set has classes"
            )
        return dataclasses.replace(self, classes=classes)

    def fit(self, key: PRNGKeyArray, design: Design, labels: Array, lam: Array) -> Lesson:
        if design.weight is not None and self.snapshot.weights is None:
            raise EstimatorError(
                f"estimator {self.snapshot.name} cannot weight rows, as its fit takes no "
                "sample_weight: leave out real_weight"
            )
        if self.classes:
            labels = labels * indicators(design, labels, self.classes).sum(axis=1)
        counts = jnp.where(design.live, 1 if design.weight is None else design.weight, 0)
        weight = poison(counts.astype(labels.dtype), design.T > 0)
        return Lesson(design.X, labels, weight, jax.random.key_data(key))

    def predict(self, model: Lesson, X: Array) -> Float[Array, " rows"]:
        return self._evaluate(model, X)

    def fit_path(self, key: PRNGKeyArray, design: Design, labels: Array, lams: Array) -> Any:
        """One lesson with a row of labels for each fit, which every λ shares."""
        each = jax.vmap(lambda y: self.fit(key, design, y, lams), out_axes=_LABELS_ONLY)
        return each(labels), lams

    def predict_path(self, path: Any, X: Array) -> Float[Array, "rows m lam"]:
        lesson, lams = path
        values = jax.vmap(partial(self._evaluate, keep=False), (_LABELS_ONLY, None), 1)(lesson, X)
        return jnp.broadcast_to(values[..., None], (*values.shape, len(lams)))

    def chances(self, model: Lesson, X: Array) -> Float[Array, "rows classes"]:
        if not hasattr(self.snapshot.estimator, "predict_proba"):
            raise EstimatorError(
                f"estimator {self.snapshot.name} has no predict_proba, so its labels cannot be "
                "sampled: pass them on hard"
            )
        return self._evaluate(model, X, chances=True)

    def _evaluate(self, model: Lesson, X: Array, chances: bool = False, keep: bool = True) -> Array:
        shape = (len(X), self.classes) if chances else (len(X),)
        own = self.snapshot
        template = Template(own.pickled, own.seeded, own.weights, self.classes, chances, keep)
        function = partial(scikit_host.evaluate, own, template)
        return host.call(function, jax.ShapeDtypeStruct(shape, X.dtype), X, *model)


_LABELS_ONLY = Lesson(X=None, y=0, weight=None, seed=None)
