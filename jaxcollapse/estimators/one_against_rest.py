"""Classification by regression: the sign of one fit to ±1, or the largest of one for each class."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..core import Classifier, Design, Estimator, Model
from ..core.classifier import best_class, indicators


class OneAgainstRest(Classifier):
    """All the classes are fitted as one path, so kernel ridge decomposes once for them all."""

    regressor: Estimator
    classes: int = eqx.field(static=True)

    @property
    def default_lam(self) -> float:  # type: ignore[override]
        return self.regressor.default_lam

    def fit_path(self, key: PRNGKeyArray, design: Design, labels: Array, lams: Array) -> Model:
        return self.regressor.fit_path(key, design, self.signs(design, labels), lams)

    def signs(self, design: Design, labels: Float[Array, "m rows"]) -> Float[Array, "fits rows"]:
        """The ±1 that the regressor fits."""
        signs = 2 * indicators(design, labels, self.classes).swapaxes(1, 2) - 1
        fitted = signs[:, 1:] if self.classes == 2 else signs
        return fitted.reshape(-1, labels.shape[1])

    def fit(self, key: PRNGKeyArray, design: Design, labels: Array, lam: Array) -> Model:
        return self.fit_path(key, design, labels[None], lam[None])

    def predict_path(self, path: Model, X: Array) -> Float[Array, "rows m lam"]:
        return self.named(self.regressor.predict_path(path, X))

    def named(self, values: Float[Array, "rows fits lam"]) -> Float[Array, "rows m lam"]:
        """The classes that the regressor's values stand for."""
        return best_class(self._scores(values))

    def predict(self, model: Model, X: Array) -> Float[Array, " rows"]:
        return self.predict_path(model, X)[:, 0, 0]

    def chances(self, model: Model, X: Array) -> Float[Array, "rows classes"]:
        """A fit to ±1 estimates 2 p - 1. Negative p become 0, and the rest are scaled."""
        scores = self._scores(self.regressor.predict_path(model, X))[:, 0, 0]
        chances = jnp.maximum(scores + 1, 0) + jnp.finfo(scores.dtype).eps
        return chances / chances.sum(axis=1, keepdims=True)

    def _scores(self, values: Array) -> Float[Array, "rows m lam classes"]:
        if self.classes == 2:
            return jnp.stack([-values, values], axis=-1)
        return values.reshape(len(values), -1, self.classes, values.shape[-1]).swapaxes(2, 3)


def as_classifier(estimator: Estimator, classes: int) -> Classifier:
    """The estimator's own form for this many classes, or else one class against the rest."""
    own = estimator.for_classes(classes)
    assert own is None or isinstance(own, Classifier)
    return OneAgainstRest(estimator, classes) if own is None else own
