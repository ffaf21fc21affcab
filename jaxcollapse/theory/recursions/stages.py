"""Generators that draw new rows: a scan of stages."""

import jax.numpy as jnp
from jaxtyping import Array

from ...workflows import Accumulate, Blend, Chain, at
from ..modal import ModalProblem
from ..stage import Fit, Moments
from .generations import Generations, Running
from .labels import labels

State = tuple[Running, Running, Array]  # the fields of Moments


def _start(problem: ModalProblem) -> State:
    return Running.zeros(problem.modes.power), Running.zeros(problem.modes.power), jnp.array(False)


def _moments(state: State) -> Moments:
    return Moments(state[0].value, state[1].value, state[2])


def linear(problem: ModalProblem, workflow: Chain, generations: Generations) -> Moments:
    """The paper's chain, where the scan has a closed form: each fit adds σ0² / (T0 - d)."""
    n, learnt = generations.wanted[:, None], problem.modes.spectrum > 0
    step = jnp.where(learnt, workflow.sigma0**2 / (workflow.T0 - problem.modes.rank), 0)
    lost = ((n > 0) & ~learnt).astype(step.dtype)
    return Moments(lost, n * step, jnp.zeros(len(n), bool))


def replaced(problem: ModalProblem, workflow: Chain | Blend, generations: Generations) -> Moments:
    """Each generator sees only its own data set, which is independent of its teacher."""
    T0, lam0 = workflow.T0, workflow.lam0
    fixed = None if T0.ndim or lam0.ndim else Fit.solve(problem, T0, lam0)

    def step(state: State, m: Array) -> State:
        stage = fixed or Fit.solve(problem, at(T0, m), at(lam0, m))
        (a, b, _), gain = stage.shares(problem.modes)
        teacher, (real, noise, spread) = _moments(state), labels(problem, workflow, m)
        fake = 1 - real
        noise += spread * teacher.gap(problem.modes)
        energy = problem.modes.power * (1 - fake * teacher.lost) ** 2
        energy += problem.modes.number * fake**2 * teacher.variance
        added = a * a * gain * ((b * b * energy).sum() + noise)
        keep, drop = a * fake, b + a * real
        return (
            state[0].advance(keep, drop, b),
            state[1].advance(keep * keep, drop * (1 + keep), added),
            stage.diverges(teacher.diverged, real, noise),
        )

    return generations.run(step, _start(problem), _moments)


def accumulated(problem: ModalProblem, workflow: Accumulate, generations: Generations) -> Moments:
    """Each generator is the ridgeless fit of all N rows so far.

    Its teacher already fits the old rows and the noiseless part of the new ones. So it only adds
    the fit of the new noise, which is on T0 of N exchangeable rows. Only the first misses signal.
    """

    def step(carry: tuple[State, Running], m: Array) -> tuple[State, Running]:
        (lost, variance, diverged), rows = carry
        T0 = at(workflow.T0, m)
        rows = rows.advance(1, 0, T0)
        stage = Fit.solve(problem, rows.value, jnp.zeros_like(T0))
        (a, b, _), gain = stage.shares(problem.modes)
        b = jnp.where(m == 0, b, 0)
        noise = at(workflow.sigma0, m) ** 2 * T0 / rows.value
        added = a * a * gain * ((b * b * problem.modes.power).sum() + noise)
        diverged |= stage.critical & (noise > 0)
        return (lost.advance(1, 0, b), variance.advance(1, 0, added), diverged), rows

    start = _start(problem), Running.zeros(problem.sigma)
    return generations.run(step, start, lambda carry: _moments(carry[0]))
