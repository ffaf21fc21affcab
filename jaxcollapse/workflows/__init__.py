"""How each generator is made from the ones before it."""

from .base import Workflow
from .staged import Accumulate, Blend, Chain, StagedWorkflow, at

__all__ = ["Accumulate", "Blend", "Chain", "StagedWorkflow", "Workflow", "at"]
