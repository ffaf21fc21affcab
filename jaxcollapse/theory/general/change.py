"""What one stage makes of its teacher.

The mean fit takes the share c_g = θ_g s_g / (s + κ) of each mode from the labels of kind g. What it
misses on those rows, and its own variance there, act as more noise on their labels. A projection
adds the variance (1 - a)² B, where B is the fit's squared length over the width. The noises and B
solve a small linear system whose terms are all positive, so it is eliminated without subtracting.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ...core import Stage
from ...core.numerics import is_traced, poison
from ...core.stage import Mix
from ..modal import ModalProblem
from ..modes import inverse, no_derivative, ratio
from ..stage import Change, Moments
from .mixture import Mixture
from .verified import verified
from .weights import TRUTH, Teacher


def uncovered(stage: Stage) -> str:
    """What ``change`` cannot treat in this stage, if anything."""
    projects = stage.estimator.projection_width is not None
    if not (stage.estimator.is_ridge or projects):
        return f"the estimator {type(stage.estimator).__name__}"
    if stage.verifier is None:
        return ""
    if projects or (stage.synthetic is not None and stage.synthetic.spectrum is not None):
        return "a verifier beside a projection or a synthetic spectrum"
    real_rows = stage.mixes_rows and not is_traced(stage.real_fraction)  # traced ones end as NaN
    if real_rows or stage.real_weight is not None or stage.blend is not None:
        return "a verifier beside real labels"
    return ""


def change(
    problem: ModalProblem, stage: Stage, generator: Moments, mixture: Mixture | None = None
) -> Change:
    """One stage with scalar numbers. ``mixture`` is its fixed point, if that is already solved."""
    teacher = Teacher.of(problem, generator, stage.synthetic)
    if stage.verifier is not None:
        return verified(teacher, stage, stage.verifier)
    mixture = mixture or Mixture.solve(problem, stage)
    fit, modes, spectra, influence = mixture[:4]
    real, noise, spread = (part[:, None] for part in _labels(problem, stage, len(spectra)))
    fake, b = 1 - real, modes.shares(fit.level).b
    c = influence[:, None] * mixture.over_total(spectra)
    keep, drop = (c * fake).sum(0), b + (c * real).sum(0)

    error = teacher.error
    residual = error * (c[::-1] * (fake[::-1] - fake) - b * fake) - TRUTH * b
    missed = teacher.product(residual, residual, spectra)
    noise = noise[:, 0] + (missed + spread * teacher.product(error, error, spectra)).sum(-1)
    mean = TRUTH * c.sum(0) + error * keep
    variance, unbounded = _variance(problem, mixture, b, noise, teacher.product(mean, mean))

    taught = (influence * fake[:, 0]).sum()
    variance += no_derivative(taught, generator.diverged & (taught == 0))
    diverged = fit.diverges(generator.diverged & (taught > 0), (influence * noise).sum())
    return Change(keep, drop, teacher.passed_on(keep, b, variance, diverged | unbounded))


def _labels(problem: ModalProblem, stage: Stage, kinds: int) -> Mix:
    """The labels of each kind of row."""
    if kinds == 1:
        return jax.tree.map(lambda x: x[None], stage.mix(problem.sigma))
    synthetic = stage.replace(real_fraction=jnp.zeros_like(stage.T)).mix(problem.sigma)
    return jax.tree.map(lambda *x: jnp.stack(x), Mix(1.0, problem.sigma**2, 0.0), synthetic)


def _variance(
    problem: ModalProblem, mixture: Mixture, b: Array, noise: Array, length: Array
) -> tuple[Array, Array | bool]:
    """The variance that the fit adds to each mode, and whether the projection makes it infinite.

    Args:
        noise: the label noise of each kind, with what the mean fit misses on its rows.
        length: the mean fit's square on each mode, times the problem's scale.
    """
    fit, modes, spectra, influence, weights, _ = mixture
    per_row, (spare, room) = mixture.over_total(spectra), mixture.spare()
    c = influence[:, None] * per_row
    overlap = (modes.number * per_row * b).sum(-1)
    leak, link = overlap, jnp.zeros_like(overlap)
    if len(spectra) == 2:  # each kind's noise reaches the other kind's rows
        link = (modes.number * per_row * c[::-1]).sum(-1)
    if fit.width is not None:
        scale = jnp.where(problem.scale > 0, problem.scale, 1)
        length, total = ratio(length, scale).sum(), (influence * overlap).sum()
        gain = inverse(fit.width * room + total)  # 1 / (p - df2)
        leak = overlap * (fit.width * room * gain)
        link += (len(spectra) - 1) * overlap * (influence * overlap)[::-1] * gain
        noise += overlap * (fit.kappa * length) * gain

    leak, link, noise = spare + weights * leak, weights * link, weights * noise
    passed = ratio(link, (leak + link)[::-1])
    level = ratio(noise + passed * noise[::-1], leak + passed * leak[::-1])
    spread = (level[:, None] * c).sum(0)
    variance = spread * mixture.over_total(problem.scale)
    if fit.width is None:
        return variance, False
    B = (length + (modes.number * mixture.over_total(spread)).sum()) * gain
    unseen = fit.square & (modes.spectrum == 0)  # a square projection is unbounded on these modes
    unbounded = (unseen & (problem.modes.spectrum > 0)).any()
    if problem.w0 is not None:  # those that the problem lacks may still matter to a later stage
        B = poison(B, unbounded | ~unseen.any())
    return variance + problem.scale * b * b * B, unbounded
