"""Plots of a result. Each takes an optional Axes, returns it, and changes no matplotlib setting."""

from .curves import risk
from .exponents import exponent_fit
from .maps import heatmap, lambda_map, risk_map
from .parts import split

__all__ = ["exponent_fit", "heatmap", "lambda_map", "risk", "risk_map", "split"]
