"""Generators that reuse one design X.

Each is then a function of the sample covariance applied to w0, plus filtered label noise. So the
workflow becomes a scalar recursion in the filter A = x / (x + λ0) of a sample eigenvalue x.
"""

import jax.numpy as jnp
from jaxtyping import Array

from ...sources import Problem
from ...workflows import Recipe, at
from ..modal import ModalProblem
from ..stage import Fit, Moments
from .base import Recursion, is_zero, unless_swamped
from .contour import Contour, filtered
from .generations import Generations, Running


def _applies(problem: Problem, recipe: Recipe, n: float) -> bool:
    stage = recipe.stage
    one_filter = recipe.shared_design and stage.plain and stage.lam.ndim == 0
    return one_filter and not recipe.subsample and is_zero(stage.real_fraction)


def _ridgeless(problem: Problem, recipe: Recipe, n: float) -> bool:
    return _applies(problem, recipe, n) and is_zero(recipe.stage.lam)


def _label_history(
    problem: ModalProblem, recipe: Recipe, generations: Generations, A: Array, B: Array
) -> tuple[Array, Array]:
    """The share of the signal that each generator's labels lack, and their noise; B = 1 - A."""

    def step(state: tuple[Running, Running], m: Array) -> tuple[Running, Running]:
        real, noise, _ = recipe.stage.at(m).mix(problem.sigma)
        if recipe.labels == "pooled":  # the running mean of all labels so far
            rate = 1 / (m + 1).astype(problem.sigma.dtype)
            keep, drop, loss = 1 - rate * B, rate * B, rate * B
            noise *= rate**2
        elif recipe.xi is not None:
            xi = at(recipe.xi, m)
            keep, drop, loss = xi * A, B + (1 - xi) * A, xi * B
        else:
            keep, drop, loss = (1 - real) * A, B + real * A, (1 - real) * B
        return (
            state[0].advance(keep, drop, jnp.where(m == 0, 0, loss)),  # the truth lacks nothing
            state[1]
            if recipe.xi is not None
            else state[1].advance(keep * keep, drop * (1 + keep), noise),
        )

    start = Running.zeros(A), Running.zeros(A)
    lacking, noise = generations.run(step, start, lambda state: (state[0].value, state[1].value))
    if recipe.xi is not None:  # the one draw of noise is filtered just as the signal is
        noise = recipe.stage.noise**2 * (1 - lacking) ** 2
    return lacking, noise


def _projected(problem: ModalProblem, recipe: Recipe, generations: Generations) -> Moments:
    """Ridgeless generators. A projection applied twice changes nothing, so only noise builds up."""
    fit, noise = _unfiltered(problem, recipe, generations)
    (a, b, _), gain = fit.shares(problem.modes)
    variance = a * a * gain * ((b * b * problem.modes.power).sum() + noise[:, None])
    return _moments(generations, fit, noise, b, variance)


def _filtered(problem: ModalProblem, recipe: Recipe, generations: Generations) -> Moments:
    """Generators with any ridge. The recursion runs on the nodes of a contour."""
    fit, unfiltered = _unfiltered(problem, recipe, generations)
    contour = Contour.around(generations.wanted[-1].astype(fit.T.dtype))
    B = 1 / (1 - contour.nodes)
    A = -contour.nodes * B
    lacking, noise = _label_history(problem, recipe, generations, A, B)
    lam0 = jnp.where(fit.null, 1, recipe.stage.lam / problem.unit)
    kappas = contour.kappas(problem.modes, fit.T, lam0, fit.kappa)
    weighted = contour.weights * (B + A * lacking), contour.weights * A * noise
    lost, variance = filtered(problem.modes, fit.T, fit.kappa, kappas, *weighted)
    moments = _moments(generations, fit, unfiltered, lost, variance)
    if recipe.xi is None:
        return moments
    # A large ξ makes the labels' filter far larger on the contour than on the eigenvalues.
    (a, b, _), gain = fit.shares(problem.modes)
    missed = (b * b * problem.modes.power).sum()
    first = missed + (problem.modes.number * a * a).sum() * gain * (missed + recipe.stage.noise**2)
    return unless_swamped(problem, moments, first * (abs(1 - lacking) ** 2).max(-1))


def _unfiltered(
    problem: ModalProblem, recipe: Recipe, generations: Generations
) -> tuple[Fit, Array]:
    """The generators' fit, and their label noise if no ridge damps it."""
    fit = Fit.solve(problem, recipe.stage.T, recipe.stage.lam)
    one = jnp.ones_like(fit.T)
    return fit, _label_history(problem, recipe, generations, one, 0 * one)[1]


def _moments(
    generations: Generations, fit: Fit, noise: Array, lost: Array, variance: Array
) -> Moments:
    """Put in the truth at n = 0, and the stage's two limits."""
    fitted = generations.wanted[:, None] > 0
    return Moments(
        jnp.where(fitted, jnp.where(fit.null, 1, lost), 0),
        jnp.where(fitted & ~fit.null, variance, 0),
        fit.critical & (noise > 0) & fitted[:, 0],
    )


PROJECTION = Recursion(_ridgeless, _projected)
FILTERS = Recursion(_applies, _filtered, work=lambda n: n + 1000)
