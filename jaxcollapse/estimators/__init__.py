"""The models that a stage can fit."""

from ..core import Estimator
from .kernel import KernelRidge
from .projection import Projection
from .ridge import Ridge

__all__ = ["Estimator", "KernelRidge", "Projection", "Ridge"]
