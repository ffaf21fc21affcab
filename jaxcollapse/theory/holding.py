"""Refusing a stage's known numbers where the working type would change their meaning."""

import numpy as np

from ..core import Stage
from ..core.numerics import Values, is_traced
from .modal import APART, ModalProblem, out_of_range, usable


def require_stage(problem: ModalProblem, stage: Stage, dtype: np.dtype, suffix: str = "") -> None:
    """Refuse a stage whose known numbers the working type cannot hold. Generators' end in 0."""
    require_held(problem, dtype, **{f"T{suffix}": stage.T, f"lam{suffix}": stage.lam})
    require_size(f"sigma{suffix}", stage.noise, dtype, squared=True)
    for name in "real_fraction", "real_weight", "blend":
        _require_share(name, getattr(stage, name), dtype)
    if (width := stage.estimator.projection_width) is not None:
        require_size("width", width, dtype, squared=False)
    for part in stage.synthetic, stage.verifier:
        for name, value in {} if part is None else vars(part).items():
            if value is not None and not is_traced(value):
                size = value if name == "spectrum" else abs(value).max()
                require_size(name, size, dtype, squared=name not in ("spectrum", "shift_variance"))


def _require_share(name: str, share: Values | None, dtype: np.dtype) -> None:
    """What is left of 1 must keep its digits too."""
    if share is None or is_traced(share):
        return
    if (lost := abs(share.astype(dtype) - share) > 1e-3 * (1 - share)).any():
        raise out_of_range(f"{name} = {float(share[lost][0])!r}, so close to 1,", dtype)


def require_held(problem: ModalProblem, dtype: np.dtype, **given: Values) -> None:
    """Refuse a stage's known size and ridge, by their names, if rounding would change its risk."""
    (size_name, T), (ridge_name, lam) = given.items()
    limits, modes = np.finfo(dtype), problem.modes
    require_size(size_name, T, dtype, squared=False)
    if is_traced(lam):
        return
    flushed = (lam > 0) & (lam < limits.tiny * max(problem.unit, 1))
    lost = flushed | ((lam > limits.max) & (lam < np.inf))
    if not is_traced(modes, T):
        spectrum, rank = (
            modes.spectrum[modes.spectrum > 0] * problem.unit,
            modes.whole @ (modes.spectrum > 0),
        )
        if lost.any():  # harmless where the ridge is as good as 0 or inf
            felt = spectrum.min() * np.minimum(abs(T - rank) / rank, 1) / APART
            idle = (problem.floor == 0) & (lam < felt)
            lost = lost & ~idle & (lam < APART * rank * spectrum.max())
        if (rounding := abs(T.astype(dtype) - T)).any():
            with np.errstate(over="ignore"):  # T - df2 is at least about this
                slack = np.maximum(abs(T - rank), T * np.sqrt(lam / spectrum.max()))
            if (rounding > 1e-3 * slack).any():
                raise out_of_range(f"a {size_name} so close to d, with so small a ridge,", dtype)
    if lost.any():
        raise out_of_range(f"{ridge_name} = {np.broadcast_to(lam, lost.shape)[lost][0]:g}", dtype)


def require_size(name: str, value: Values, dtype: np.dtype, *, squared: bool) -> None:
    """Refuse a known positive value if the working type cannot hold it or, if so, its square."""
    if not is_traced(value):
        least, value = usable(dtype) ** (0.5 if squared else 1), np.asarray(value, float)
        if (lost := (value > 0) & ((value < least) | (value > 1 / least))).any():
            raise out_of_range(f"{name} = {value[lost][0]:g}", dtype)
