"""Differentiable predictions of the risk. Pure functions, independent of the samplers."""

from .coverage import NoTheoryError
from .fixed_point import degrees_of_freedom, kappa
from .optimum import optimal_lambda
from .prediction import Decomposition, decompose, generator_risk, risk

__all__ = [
    "Decomposition",
    "NoTheoryError",
    "decompose",
    "degrees_of_freedom",
    "generator_risk",
    "kappa",
    "optimal_lambda",
    "risk",
]
