"""Flags that come in groups, so that several commands can share them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import typer

from . import numbers

_METAVARS = {
    numbers.number: "X",
    numbers.number_or_file: "X|FILE",
    numbers.whole: "N",
    numbers.values: "X,..",
    numbers.counts: "N,..",
}


def panel(title: str | None) -> Callable[..., Any]:
    """A maker of the flags that ``--help`` lists under one title."""

    def flag(name: str, default: Any, text: str, parser: Any = None, **more: Any) -> Any:
        kind = " " if isinstance(default, bool) else _METAVARS.get(parser, "NAME")
        more = {"metavar": kind, "rich_help_panel": title} | more
        return typer.Option(default, *name.split(), help=text, parser=parser, **more)

    return flag


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each field of a parameter that is a NamedTuple, and pack them again on a call.

    Groups that have a field of the same name share one flag.
    """
    own = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in own.items() if hasattr(p.annotation, "_fields")}

    @functools.wraps(command)
    def packed(**given: Any) -> None:
        made = {name: kind(*map(given.get, kind._fields)) for name, kind in groups.items()}
        command(**{name: made[name] if name in groups else given[name] for name in own})

    parameters = [
        part.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in own.items()
        for part in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]
        )
    ]
    parameters = list({parameter.name: parameter for parameter in parameters}.values())
    packed.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    packed.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return packed
