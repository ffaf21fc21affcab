"""A stage on any spectrum in time linear in d: draw only the rows that the solve looks at.

``factor`` draws the rows, ``iteration`` solves, ``fit`` is one stage as a pure function, and
``plan`` says when a half of a seed takes this route.
"""

from .plan import downstream, generators, loads
from .stages import MatrixFreeStage, enlarged

__all__ = ["MatrixFreeStage", "downstream", "enlarged", "generators", "loads"]
