"""The predicted risk, Theorem 4.5, and its parts."""

import dataclasses
from typing import NamedTuple, Unpack

import jax.numpy as jnp
from jaxtyping import Array

from ..core import Schedule, StageOptions, checks
from ..core.checks import Numbers
from ..sources import Problem
from ..workflows import Workflow
from .downstream import Parts, downstream
from .recursions.choose import recipe_of
from .setting import Setting
from .stage import Fit, Moments


class Decomposition(NamedTuple):
    """The terms of Theorem 4.5. The first three sum to the risk.

    Attributes:
        bias: equation (16), the bias on clean data.
        variance: equation (17), the variance on clean data.
        collapse: what the generators add: n σ0² ρ in the paper's setting. It can be negative,
            since generators that shrink the labels also regularise.
        rho: equation (20). In any workflow, the risk that a unit of σ0² adds per generation;
            at n = 0, that of the first generation.
    """

    bias: Array
    variance: Array
    collapse: Array
    rho: Array


def risk(
    problem: Problem,
    chain: Workflow,
    n: Numbers,
    T: Numbers,
    lam: Numbers | Schedule,
    real_fraction: Numbers = 0.0,
    **options: Unpack[StageOptions],
) -> Array:
    """The expected risk (3) of ridge regression on generator n's labels: Theorem 4.5.

    This is the deterministic equivalent, exact as d and T grow. ``n``, ``T``, ``lam`` and
    ``real_fraction`` broadcast as in NumPy. It is differentiable in everything but n. λ = inf is
    the null predictor, and a divergent risk is inf.

    Args:
        problem: the true distribution.
        chain: a built-in workflow.
        n: the number of generations; 0 is clean data.
        T: the downstream sample size, which need not be whole.
        lam: the downstream ridge, or a ``Schedule``.
        real_fraction: the share of downstream rows that keep true labels.

    Raises:
        NoTheoryError: for a setting that only ``simulate`` covers.

    >>> import jaxcollapse as jc
    >>> problem, chain = jc.Problem.isotropic(100, sigma=0.1), jc.Chain(T0=200, sigma0=0.2)
    >>> print(f"{jc.risk(problem, chain, n=3, T=1100, lam=0):.3f}")  # 0.001 + 3 × 0.04
    0.121
    """
    return Setting.of(problem, chain, n, T, lam, real_fraction, options).run(_risk)


def decompose(
    problem: Problem,
    chain: Workflow,
    n: Numbers,
    T: Numbers,
    lam: Numbers | Schedule,
    real_fraction: Numbers = 0.0,
    **options: Unpack[StageOptions],
) -> Decomposition:
    """``risk`` split into bias, variance and collapse, with ρ beside them: equation (19).

    >>> import jaxcollapse as jc
    >>> parts = decompose(jc.Problem.isotropic(100, 0.1), jc.Chain(200, 0.2), n=3, T=1100, lam=0)
    >>> print(f"{parts.variance:.3f} {parts.collapse:.3f} {parts.rho:.3f}")
    0.001 0.120 1.000
    """
    n = checks.generation("n", n)
    setting = Setting.of(problem, chain, n, T, lam, real_fraction, options)
    begun = Setting.of(problem, chain, n + (n == 0), T, lam, real_fraction, options)
    return setting.run(_decompose, begun)


def generator_risk(problem: Problem, chain: Workflow, n: Numbers) -> Array:
    """The risk of generator n itself, which is the floor of a ridgeless model as T grows.

    >>> import jaxcollapse as jc
    >>> print(f"{generator_risk(jc.Problem.isotropic(100, 0.1), jc.Chain(200, 0.2), n=3):.3f}")
    0.120
    """
    return Setting.of(problem, chain, n).run(_generator_risk)


def parts_of(setting: Setting, generators: Moments) -> Parts:
    """The downstream stage on every cell, taught by these generators."""
    problem, stage = setting.problem, setting.stage
    critical = (stage.lam == 0) & (problem.modes.rank == stage.T)
    fit = Fit.solve(problem, stage.T, jnp.where(critical, 0, stage.lam))
    parts = downstream(problem, generators, setting.slot, fit, stage.mix(problem.sigma))
    # At T = rank, κ grows as √λ: a risk that is finite there leaves λ = 0 with an infinite slope.
    steep = critical & (parts.risk < jnp.inf)
    parts = parts._replace(risk=parts.risk + steep * jnp.sqrt(jnp.where(steep, stage.lam, 1)))
    return Parts(*map(setting.vouch, parts))


def _risk(setting: Setting) -> Array:
    return parts_of(setting, setting.moments()).risk


def _decompose(setting: Setting, begun: Setting) -> Decomposition:
    """``begun`` has n = 1 in place of 0, as ρ at n = 0 is that of the first generation."""
    # The risk is affine in σ0², so ρ comes from a problem whose only input is σ0 = 1.
    problem, recipe = begun.problem, recipe_of(begun.workflow)
    modes = problem.modes._replace(power=0 * problem.modes.power)
    silent = problem._replace(modes=modes, sigma=0 * problem.sigma)
    unit = dataclasses.replace(begun, problem=silent, stage=begun.stage.replace(noise=silent.sigma))
    noisy = recipe._replace(stage=recipe.stage.replace(noise=1 + 0 * recipe.stage.noise))
    rho = parts_of(unit, unit.moments(noisy)).collapse / unit.generations.wanted[unit.slot]
    return Decomposition(*parts_of(setting, setting.moments())[1:], setting.vouch(rho))


def _generator_risk(setting: Setting) -> Array:
    generators = setting.moments()
    risks = jnp.where(generators.diverged, jnp.inf, generators.gap(setting.problem.modes))
    return setting.vouch(risks[setting.slot])
