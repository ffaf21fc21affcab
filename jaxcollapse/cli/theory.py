"""``predict`` and ``optimize``."""

from typing import Any

import xarray as xr

from .. import driver
from ..driver.labelled import optima
from ..driver.labelled.question import Question
from . import files, flags
from .invocation import note
from .setting import Case


def predict(case: Case, output: flags.Output, seeds: flags.Seeds) -> None:
    _note_unused(seeds)
    files.require_outputs(output, case.dataset(), sampled=False)
    files.deliver(driver.predict(**case.arguments), output, case.heading())


def optimize(
    case: Case,
    output: flags.Output,
    search: flags.Search,
    seeds: flags.Seeds,
    sampler: flags.Sampler,
) -> None:
    asked, drawing = flags.given(search), flags.given(sampler)
    if search.over is not None:
        asked["over"] = [flags.setting_of(name) for name in search.over.split(",")]
    if search.bounds:
        asked["bounds"] = {flags.setting_of(name): ends for name, ends in search.bounds}
    if search.monte_carlo:
        drawing = flags.given(seeds) | drawing
    else:
        _note_unused(seeds)
    question = Question(case.lam_given, sampler=drawing, **asked)
    arguments: dict[str, Any] = case.arguments
    if question.tunes_lam and not case.lam_given:
        arguments["lam"] = None
    else:
        question = Question(True, sampler=drawing, **asked)  # the default --lam is held fixed
    question.check(case.points, flags.spelled)
    blank = optima.blank(case.points, question)
    files.require_outputs(output, blank, sampled=bool(search.monte_carlo))
    curves = bool(output.plot or output.resumable)
    result = driver.optimum(**arguments, **asked, **drawing, curves=curves)
    files.deliver(result, output, [*case.heading(*map(str, result)), *_legend(result, search)])


def _legend(result: xr.Dataset, search: flags.Search) -> list[str]:
    lines = []
    if search.max_risk is not None:
        lines.append(f"the least share of real rows for a risk of at most {search.max_risk:g}")
    if search.monte_carlo:
        lines.append("risks are Monte Carlo means, on the seeds that chose lam")
    if "cost" in result:
        lines.append("lam_clean is best on clean data; here it gives risk_clean = cost x risk")
    if "cost_cv" in result:
        lines.append("lam_cv is where cross-validation on the training labels tends, at cost_cv")
    return lines


def _note_unused(seeds: flags.Seeds) -> None:
    """These flags are accepted so that one line serves every command."""
    if names := flags.given(seeds):
        note(f"note: theory draws nothing, so it ignores {' and '.join(map(flags.spelled, names))}")
