"""``--sweep NAME=VALUES``."""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

from typer import BadParameter

from ..driver.sweeps.settings import WHOLE
from . import flags, numbers

Group = TypeVar("Group", flags.Linear, flags.Generators, flags.Downstream)

_TIE = re.compile(r"([^,:*]+\*)?(?!inf\b|nan\b)([A-Za-z][\w.-]*)(\^[^,:]+)?")
_STAND_INS: dict[str, Any] = {  # for flags without which there would be nothing to vary
    "beta": 2.0,
    "weight": [0.5],
    "xi": [0.0],
    "width": 1.0,
    "width0": 1.0,
    "verifier_threshold": 1.0,
    "verifier_threshold0": 1.0,
}


def parsed(texts: Iterable[str] | None, flag: str = "--sweep") -> dict[str, Any]:
    """The ``sweep`` of ``simulate``."""
    sweep: dict[str, Any] = {}
    for text in texts or []:
        word, _, given = (part.strip() for part in text.partition("="))
        if not word or not given:
            raise ValueError(f"{flag} takes NAME=VALUES, such as sigma0=0.1:1:9, not {text!r}")
        if (name := flags.setting_of(word)) in sweep:
            raise ValueError(f"{flag} names {word} twice")
        if tie := _TIE.fullmatch(given.replace(" ", "")):
            sweep[name] = f"{tie[1] or ''}{flags.setting_of(tie[2])}{tie[3] or ''}"
            continue
        try:
            values = numbers.values(given, rounded=name.split(".")[-1] in WHOLE)
        except BadParameter as error:
            raise ValueError(f"{flag} {word}: {error.message}") from None
        sweep[name] = list(dict.fromkeys(values))
    return sweep


def with_stand_ins(group: Group, varied: Iterable[str]) -> Group:
    """The flags, with some value for each setting that will be varied and has none."""
    named = {flags.field_of(name) for name in varied} & _STAND_INS.keys() & set(group._fields)
    return group._replace(**{k: _STAND_INS[k] for k in named if getattr(group, k) is None})
