"""Kernel ridge regression on real data, as pure functions."""

from .data import Data

__all__ = ["Data"]
