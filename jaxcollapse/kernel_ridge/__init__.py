"""Kernel ridge regression on real data, as pure functions."""

from .data import Data
from .exponents import Exponents, fit_exponents
from .kernel import RBF, Kernel, Linear, Polynomial
from .learner import KernelLearner
from .ridge import Fit, fit, mean_squared_error, predict
from .stages import relabel, sample_risk

__all__ = [
    "RBF",
    "Data",
    "Exponents",
    "Fit",
    "Kernel",
    "KernelLearner",
    "Linear",
    "Polynomial",
    "fit",
    "fit_exponents",
    "mean_squared_error",
    "predict",
    "relabel",
    "sample_risk",
]
