"""From flags to a data set, and the defaults that depend on it."""

import dataclasses

import numpy as np

from .. import datasets
from . import flags, setting
from .invocation import together
from .setting import Case


def data_case(
    source: flags.Data, model: str, generators: flags.Generators, downstream: flags.Downstream
) -> tuple[datasets.Data, Case]:
    """The data set and its case. ``model`` opens the heading, as in ``"rbf kernel"``."""
    data = together(lambda: _read(source))
    (pool, columns), held_out = data.X.shape, len(data.X_test)
    subject = f"{model}, {columns:,} features, {pool:,} + {held_out:,} test rows"
    generators = generators._replace(
        T0=generators.T0 or [min(600, max(pool // 2, 1))],
        lam0=generators.lam0 or [1e-3],  # with no ridge, rounding decides a smooth kernel's fit
    )
    downstream = downstream._replace(T=downstream.T or [min(1000, pool)])
    if source.mnist:
        return data, setting.case(None, subject, generators, downstream)
    spread = float(np.std(data.y, dtype=np.float64))
    case = setting.case(None, subject, generators, downstream, spread)
    target = "centred" if data.centred else "not centred"
    summary = f"scaling = {source.scaling or 'columns'}; target {target}, s.d. = {spread:g}"
    return data, dataclasses.replace(case, notes=(summary, *data.notes))


def _read(source: flags.Data) -> datasets.Data:
    options = {name: value for name, value in source._asdict().items() if value is not None}
    if folder := options.pop("mnist", None):
        flags.refuse(options, "does not go with --mnist")
        return datasets.mnist(folder)
    if "data" not in options:
        raise ValueError("give --data FILE with --target COLUMN, or --mnist FOLDER")
    return datasets.load(options.pop("data"), key=options.pop("split_key", 0), **options)
