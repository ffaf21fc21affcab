"""Kernel ridge regression on real data: fit it, simulate its collapse, and predict that."""

from .driver.equivalent_problem import estimate_problem
from .driver.kernel_run import simulate
from .estimators.kernel_functions import RBF, Kernel, Linear, Polynomial
from .estimators.kernel_ridge import Fit, fit, mean_squared_error, predict
from .sampling.kernel_seed import relabel, sample_risk
from .theory.equivalent.power_law import Exponents, fit_exponents

__all__ = [
    "RBF",
    "Exponents",
    "Fit",
    "Kernel",
    "Linear",
    "Polynomial",
    "estimate_problem",
    "fit",
    "fit_exponents",
    "mean_squared_error",
    "predict",
    "relabel",
    "sample_risk",
    "simulate",
]
