"""Kernel ridge regression on real data: fit it, simulate its collapse, and predict that."""

from .driver.kernel import simulate
from .driver.kernel_estimate import estimate_problem
from .kernel_ridge import (
    RBF,
    Exponents,
    Fit,
    Kernel,
    Linear,
    Polynomial,
    fit,
    fit_exponents,
    mean_squared_error,
    predict,
    relabel,
    sample_risk,
)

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
