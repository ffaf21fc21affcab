"""Equation (5) on a triangular design, by one of several routes that give the same answer."""

from .ridge import errors
from .system import System

__all__ = ["System", "errors"]
