"""How each generator is made from the ones before it."""

from ..core.stage import at
from .accumulate import Accumulate
from .base import Recipe, Workflow
from .blend import Blend
from .chain import Chain
from .distil import Distil
from .staged import StagedWorkflow

__all__ = ["Accumulate", "Blend", "Chain", "Distil", "Recipe", "StagedWorkflow", "Workflow", "at"]
