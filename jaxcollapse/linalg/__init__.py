"""The ridge solvers, one to a file. Linear and kernel ridge share them."""

from .routes import errors
from .system import System

__all__ = ["System", "errors"]
