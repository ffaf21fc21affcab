"""Other libraries' models, which go wherever an ``Estimator`` does."""

import equinox as eqx

from ..core.estimator import AnyEstimator, Estimator, ScikitLike
from .network import Network
from .scikit import Scikit


def as_estimator(estimator: AnyEstimator) -> Estimator:
    """An ``Estimator`` as it is, scikit-learn's in a ``Scikit``, and equinox's in a ``Network``."""
    if isinstance(estimator, Estimator):
        return estimator
    if isinstance(estimator, type):
        raise ValueError(
            f"estimator must be an object, not a class: pass {estimator.__name__}(...)"
        )
    if isinstance(estimator, ScikitLike):
        return Scikit.of(estimator)
    ours = type(estimator).__module__.startswith("jaxcollapse.")  # such as a kernel
    if isinstance(estimator, eqx.Module) and callable(estimator) and not ours:
        return Network(model=estimator)
    raise ValueError(
        "estimator must be an Estimator, a scikit-learn estimator or an equinox model, "
        f"not {type(estimator).__name__}"
    )
