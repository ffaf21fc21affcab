"""Differentiable predictions of the risk. Pure functions, independent of the samplers."""

from .coverage import NoTheoryError
from .exact import null_crossing, ridgeless_risk
from .fixed_point import degrees_of_freedom, kappa
from .optimum import optimal_lambda
from .prediction import Decomposition, decompose, generator_risk, risk
from .requirement import Requirement, required_real_fraction
from .scaling import Slope, clean_rate, ell_crit, ell_star, fit_slope, optimal_rate, rate
from .tuning import Tuning, optimize

__all__ = [
    "Decomposition",
    "NoTheoryError",
    "Requirement",
    "Slope",
    "Tuning",
    "clean_rate",
    "decompose",
    "degrees_of_freedom",
    "ell_crit",
    "ell_star",
    "fit_slope",
    "generator_risk",
    "kappa",
    "null_crossing",
    "optimal_lambda",
    "optimal_rate",
    "optimize",
    "rate",
    "required_real_fraction",
    "ridgeless_risk",
    "risk",
]
