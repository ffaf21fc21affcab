"""Pytrees that differ only in the values of their arrays, so that one ``vmap`` serves them all."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import numpy as np


@dataclass(frozen=True)
class Group:
    """Trees of one structure.

    Attributes:
        places: where each member was among all the trees.
        leaves: each member's.
        varies: for each leaf, whether the members differ in it.
    """

    places: list[int]
    tree: Any
    leaves: list[list[Any]]
    varies: list[bool]

    def stacked(self, members: Sequence[int]) -> Any:
        """One tree, in which each leaf that varies has a first axis over these members."""
        return self.tree.unflatten(
            np.stack([self.leaves[member][i] for member in members])
            if varies
            else self.leaves[0][i]
            for i, varies in enumerate(self.varies)
        )

    def even(self, most: int) -> int:
        """A size up to ``most`` that splits the members into few pieces with little padding."""
        pieces = math.ceil(len(self.places) / max(most, 1))
        return math.ceil(len(self.places) / pieces)

    def pieces(self, size: int) -> list[tuple[list[int], Any]]:
        """Stacks of one size, each with its members' places. The last member pads the last one."""
        count = len(self.places)
        return [
            (
                self.places[first : first + size],
                self.stacked([min(member, count - 1) for member in range(first, first + size)]),
            )
            for first in range(0, count, size)
        ]

    @property
    def marks(self) -> Any:
        """``varies``, in the shape of a member."""
        return self.tree.unflatten(self.varies)


def groups(trees: Sequence[Any], labels: Sequence[Hashable]) -> list[Group]:
    """The trees that agree in their label, their structure, and the types of their arrays."""
    found: dict[Hashable, list[tuple[int, list[Any]]]] = {}
    for place, (tree, label) in enumerate(zip(trees, labels, strict=True)):
        leaves, structure = jax.tree.flatten(tree)
        types = tuple((leaf.shape, leaf.dtype) if eqx.is_array(leaf) else leaf for leaf in leaves)
        found.setdefault((structure, types, label), []).append((place, leaves))
    return [_group(key[0], members) for key, members in found.items()]  # type: ignore[index]


def _group(structure: Any, members: list[tuple[int, list[Any]]]) -> Group:
    places, leaves = [place for place, _ in members], [own for _, own in members]
    varies = [eqx.is_array(column[0]) and _differ(column) for column in zip(*leaves, strict=True)]
    return Group(places, structure, leaves, varies)


def _differ(arrays: Sequence[Any]) -> bool:
    first, *others = {id(array): array for array in arrays}.values()
    if not others:
        return False
    content = first.tobytes()
    return any(other.tobytes() != content for other in others)
