"""A stage on any spectrum in time linear in d: draw only the rows that the solve looks at.

``factor`` draws the rows, ``iteration`` solves, and ``capacity`` says how much room they need.
"""

from .capacity import Capacity, Needs
from .fit import fit_errors, fit_risks
from .regression import Regression, Rows

__all__ = ["Capacity", "Needs", "Regression", "Rows", "fit_errors", "fit_risks"]
