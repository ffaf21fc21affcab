"""Equation (5) on a triangular design, by one of several routes that give the same answer."""

from .ridge import DENSE_ROUTES, errors
from .system import System

__all__ = ["DENSE_ROUTES", "System", "errors"]
