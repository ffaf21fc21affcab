"""Generators that reuse one design X.

Each is then a function of the sample covariance applied to w0, plus filtered label noise. So the
workflow becomes a scalar recursion in the filter A = x / (x + λ0) of a sample eigenvalue x.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from ...workflows import Accumulate, at
from ..modal import ModalProblem
from ..stage import Fit, Moments
from .contour import Contour, filtered
from .generations import Generations, Running
from .labels import labels


def _label_history(
    problem: ModalProblem, workflow: Any, generations: Generations, A: Array, B: Array
) -> tuple[Array, Array]:
    """The share of the signal that each generator's labels lack, and their noise; B = 1 - A."""

    def step(state: tuple[Running, Running], m: Array) -> tuple[Running, Running]:
        if isinstance(workflow, Accumulate):  # the running mean of all labels so far
            rate = 1 / (m + 1).astype(problem.sigma.dtype)
            keep, drop, loss = 1 - rate * B, rate * B, rate * B
            noise = (rate * at(workflow.sigma0, m)) ** 2
        else:
            real, noise, _ = labels(problem, workflow, m)
            keep, drop, loss = (1 - real) * A, B + real * A, (1 - real) * B
        return (
            state[0].advance(keep, drop, jnp.where(m == 0, 0, loss)),  # the truth lacks nothing
            state[1].advance(keep * keep, drop * (1 + keep), noise),
        )

    start = Running.zeros(A), Running.zeros(A)
    return generations.run(step, start, lambda state: (state[0].value, state[1].value))


def projected(problem: ModalProblem, workflow: Any, generations: Generations) -> Moments:
    """Ridgeless generators. A projection applied twice changes nothing, so only noise builds up."""
    stage, noise = _unfiltered(problem, workflow, generations)
    (a, b, _), gain = stage.shares(problem.modes)
    variance = a * a * gain * ((b * b * problem.modes.power).sum() + noise[:, None])
    return _moments(generations, stage, noise, b, variance)


def distilled(problem: ModalProblem, workflow: Any, generations: Generations) -> Moments:
    """Generators with any ridge. The recursion runs on the nodes of a contour."""
    stage, unfiltered = _unfiltered(problem, workflow, generations)
    contour = Contour.around(generations.wanted[-1].astype(stage.T.dtype))
    B = 1 / (1 - contour.nodes)
    A = -contour.nodes * B
    lacking, noise = _label_history(problem, workflow, generations, A, B)
    lam0 = jnp.where(stage.null, 1, workflow.lam0 / problem.unit)
    kappas = contour.kappas(problem.modes, stage.T, lam0, stage.kappa)
    weighted = contour.weights * (B + A * lacking), contour.weights * A * noise
    lost, variance = filtered(problem.modes, stage.T, stage.kappa, kappas, *weighted)
    return _moments(generations, stage, unfiltered, lost, variance)


def _unfiltered(
    problem: ModalProblem, workflow: Any, generations: Generations
) -> tuple[Fit, Array]:
    """The generators' stage, and their label noise if no ridge damps it."""
    stage = Fit.solve(problem, workflow.T0, workflow.lam0)
    one = jnp.ones_like(stage.T)
    return stage, _label_history(problem, workflow, generations, one, 0 * one)[1]


def _moments(
    generations: Generations, stage: Fit, noise: Array, lost: Array, variance: Array
) -> Moments:
    """Put in the truth at n = 0, and the stage's two limits."""
    fitted = generations.wanted[:, None] > 0
    return Moments(
        jnp.where(fitted, jnp.where(stage.null, 1, lost), 0),
        jnp.where(fitted & ~stage.null, variance, 0),
        stage.critical & (noise > 0),
    )
