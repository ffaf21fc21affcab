"""How a class tells the exact samplers and the theory what it does."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Claim = TypeVar("Claim")


class declaration(Generic[Claim]):
    """A property that speaks only for the class that defines it. A subclass reads None.

    A subclass may fit or step in its own way, so it must not inherit another's shortcuts.
    """

    def __init__(self, claim: Callable[[Any], Claim]) -> None:
        self.claim, self.__doc__ = claim, claim.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.owner = owner

    def __get__(self, instance: object, owner: type | None = None) -> Claim | None:
        return self.claim(instance) if type(instance) is self.owner else None
