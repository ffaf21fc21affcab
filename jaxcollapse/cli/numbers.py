"""Numbers, lists and ranges as they are typed on the command line."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from typer import BadParameter

MOST = 10**6  # values in one flag
FORMS = "a list (0,1,5), 0..10, FROM:TO:COUNT on a log scale, or lin:FROM:TO:COUNT"


def number(text: str) -> float:
    """One number; ``inf`` is one."""
    try:
        value = float(text)
    except ValueError:
        raise BadParameter(f"{text!r} is not a number, such as 0.5 or 1e6") from None
    digits = Decimal(re.split("[eE]", str(text))[0])
    if digits.is_finite() and digits and value in (0, math.inf, -math.inf):
        raise BadParameter(f"{text} is outside the range of float64")
    return value


def number_or_file(text: str) -> float | Path:
    """One number, or else the name of a file that holds a list."""
    try:
        float(text)
    except ValueError:
        return Path(text)
    return number(text)


def whole(text: str) -> int:
    """One whole number, exactly, which may be written as ``1e6``."""
    value = number(text)
    if not (value.is_integer() and (not value or Decimal(text) == int(Decimal(text)))):
        raise BadParameter(f"{text} is not a whole number")
    return int(Decimal(text)) if value else 0


def values(text: str, rounded: bool = False) -> list[float]:
    """Numbers and ranges between commas. ``rounded`` makes a range's values whole."""
    found: list[float] = []
    for item in map(str.strip, text.split(",")):
        if found and re.match(r"0\d", item):
            raise BadParameter(
                f"commas separate values, so {text!r} is unclear: write 1000 or 0.01"
            )
        spread = _range(item) if ":" in item or ".." in item else None
        if spread is None:
            found.append(number(item))
        else:
            found += [float(round(value)) for value in spread] if rounded else spread
        _require_few(len(found))
    return found


def counts(text: str) -> list[float]:
    """Sample sizes or generations."""
    return values(text, rounded=True)


def interval(text: str) -> tuple[str, tuple[float, float]]:
    """``NAME=LOW:HIGH``."""
    if not (match := re.fullmatch(r"([^=]+)=([^:]+):([^:]+)", text)):
        raise BadParameter(f"{text!r} is not NAME=LOW:HIGH, such as sigma0=0:1")
    return match[1].strip(), (number(match[2]), number(match[3]))


def listed(values: Sequence[float], most: int) -> str:
    """The first few values, for a heading or a message."""
    shown = ", ".join(f"{value:.10g}" for value in values[:most])
    return f"{shown}, ..." if len(values) > most else shown


def _range(item: str) -> list[float]:
    match item.split(":"):
        case [_]:
            first, last = map(whole, item.split("..", 1))
            _require_few(abs(last - first) + 1)
            step = 1 if first <= last else -1
            return [float(value) for value in range(first, last + step, step)]
        case ["lin", first_text, last_text, count]:
            return _spaced(number(first_text), number(last_text), whole(count), log=False)
        case ["log", first_text, last_text, count] | [first_text, last_text, count]:
            return _spaced(number(first_text), number(last_text), whole(count), log=True)
    raise BadParameter(f"{item!r} is not a range: give {FORMS}")


def _spaced(first: float, last: float, count: int, log: bool) -> list[float]:
    if count < 2 or not math.isfinite(last - first):
        raise BadParameter("a range needs finite ends and a COUNT of at least 2")
    if log and min(first, last) <= 0:
        raise BadParameter("a log range needs ends above 0: use 0..10 or lin:FROM:TO:COUNT")
    _require_few(count)
    start, stop = (math.log10(first), math.log10(last)) if log else (first, last)
    steps = ((start * (count - 1 - i) + stop * i) / (count - 1) for i in range(1, count - 1))
    # Twelve digits make 1e-3 in a range the 1e-3 that a user selects later.
    return [first, *(float(f"{10**step if log else step:.12g}") for step in steps), last]


def _require_few(count: int) -> None:
    if count > MOST:
        raise BadParameter(f"a flag takes at most {MOST:,} values, but this has {count:,}")
