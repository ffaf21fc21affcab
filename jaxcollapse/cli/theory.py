"""``predict``."""

from typing import Any

import xarray as xr

from ..core.version import VERSION
from ..driver.results.layout import FORMAT_VERSION
from ..plots import predictions
from . import files, flags
from .invocation import note
from .setting import Case


def predict(case: Case, output: flags.Output, seeds: flags.Seeds) -> None:
    note_unused(seeds)
    result = blank(case)
    files.require_outputs(output, result, sampled=False)
    files.deliver(result.assign(predictions.parts(result, case.problem)), output, case.heading())


def blank(case: Case, **attrs: Any) -> xr.Dataset:
    """A result with no numbers yet, which ``load`` will accept."""
    return case.dataset(model="theory", **versions(), **attrs)


def versions() -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "jaxcollapse_version": VERSION}


def note_unused(seeds: flags.Seeds) -> None:
    """These flags are accepted so that one line serves every command."""
    if names := flags.given(seeds):
        note(f"note: theory draws nothing, so it ignores {' and '.join(map(flags.spelled, names))}")
