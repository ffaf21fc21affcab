"""Where rows and true labels come from, and how risk is measured."""

from .data import Data
from .problem import Problem

__all__ = ["Data", "Problem"]
