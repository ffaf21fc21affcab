"""The settings in words, defaults included, to print above a table."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..workflows import StagedWorkflow
from . import flags, numbers


def lines(
    subject: str,
    chain: StagedWorkflow,
    stage: Mapping[str, Any],
    sweep: Mapping[str, Any],
    found: Collection[str],
) -> list[str]:
    """What is swept, or was ``found`` by a search, has a column instead."""
    hidden = {flags.field_of(name) for name in (*sweep, *found)}
    own = {name: getattr(chain, name) for name in (*chain.rules, "synthetic", "verifier")}
    own |= {"subsample": getattr(chain, "subsample", None), "estimator": chain.estimator}
    words = _words(own, "chain.", hidden)
    if chain.shared_design:
        words.append("shared design")
    text = [
        ", ".join([subject, *_words(stage, "", hidden)]),
        f"{type(chain).__name__.lower()}: {', '.join(words)}",
    ]
    if ties := [f"{name} = {tie}" for name, tie in sweep.items() if isinstance(tie, str)]:
        text.append(f"tied: {', '.join(ties)}")
    return text


def _words(settings: Mapping[str, Any], owner: str, hidden: Collection[str]) -> list[str]:
    flat = {name: settings[name] for name in settings if name not in (*flags.PARTS, "estimator")}
    for part, names in flags.PARTS.items():
        flat |= {f"{part}.{name}": getattr(settings.get(part), name, None) for name in names}
    flat["width"] = getattr(settings.get("estimator"), "projection_width", None)
    if not np.any(flat.get("real_fraction", 0)):
        flat.pop("real_fraction", None)
    fields = {flags.field_of(owner + name): value for name, value in flat.items()}
    return [
        f"{flags.spelled(field)[2:]} = {_value(value, field.startswith(tuple(flags.PARTS)))}"
        for field, value in fields.items()
        if value is not None and field not in hidden
    ]


def _value(value: Any, over_modes: bool) -> str:
    if not np.ndim(value):
        return f"{value:g}"
    return f"({numbers.listed(value.tolist(), 6)}) by {'mode' if over_modes else 'generation'}"
