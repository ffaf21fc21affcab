"""Where rows and true labels come from, and how risk is measured."""

from .classes import ClassSource
from .data import Data
from .gaussian import ProblemSource
from .pool import DataSource
from .problem import Problem

__all__ = ["ClassSource", "Data", "DataSource", "Problem", "ProblemSource"]
