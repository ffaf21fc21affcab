"""The paper's chain, and the remedies for its collapse. Each ``step`` is the literal process."""

import dataclasses
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ..core import checks
from ..core.learner import Design, Learner, Model
from ..core.numerics import Values, is_traced
from ..core.subsets import partial_shuffle
from .base import Workflow


def at(setting: Values, m: Values) -> Values:
    """A setting's value for generator ``m + 1``, whether it is one number or a schedule."""
    if setting.ndim == 0:
        return setting
    return (jnp.asarray(setting) if is_traced(m) else setting)[m]


class StagedWorkflow(Workflow):
    """A workflow whose generators are ridge fits, with T0 new labels each.

    Every numeric setting is one number, or a schedule with one value per generation (Remark 3.1).
    """

    T0: Values
    sigma0: Values
    lam0: Values
    shared_design: bool = eqx.field(static=True)

    rules: ClassVar[dict[str, checks.Rule]] = {
        "T0": checks.size,
        "sigma0": checks.non_negative,
        "lam0": checks.penalty,
    }

    def _set(self, shared_design: bool, **settings: Any) -> None:
        self.shared_design = checks.choice("shared_design", shared_design, (False, True))
        for name, value in settings.items():
            setattr(self, name, self.rules[name](name, value, (0, 1)))
            if shared_design and name in ("T0", "real_fraction") and getattr(self, name).ndim:
                raise ValueError(f"{name} must be a single number when shared_design is set")

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed."""
        return dataclasses.replace(self, **changes)

    def over(self, name: str, n: int) -> Values:
        """A setting's values for generators 1 to ``n``."""
        setting = getattr(self, name)
        return setting[:n] if setting.ndim else setting[None].repeat(n)

    def check(self, n: int, *, sampled: bool = False) -> None:
        for name in self.rules:
            setting = getattr(self, name)
            if setting.ndim and len(setting) < n:
                raise ValueError(f"{name} is a schedule of {len(setting)} values, but n is {n}")
        if sampled:
            checks.count("T0", self.T0)

    def valid(self) -> Values:
        verdict = True
        for name, rule in self.rules.items():
            verdict = verdict & rule.holds(getattr(self, name)).all()
        return verdict

    def capacity(self, n: int) -> int:
        T0 = checks.concrete("T0", self.T0)
        return int(np.max(T0[:n] if T0.ndim else T0, initial=1))

    def start(self, key: PRNGKeyArray, learner: Learner, n: int) -> Any:
        return self._draw(key, learner, 0) if self.shared_design else None

    def _draw(self, key: PRNGKeyArray, learner: Learner, m: Values) -> Design:
        return learner.draw(key, at(self.T0, m))


class Chain(StagedWorkflow):
    """Section 3: each generator is fitted on the labels of the one before it.

    Args:
        T0: rows per generator. Below d, a ridgeless generator is the minimum-norm fit.
        sigma0: the standard deviation of the noise on synthetic labels.
        lam0: the generators' ridge.
        real_fraction: the share of rows that keep true labels, with the problem's noise σ.
        shared_design: reuse one X for every generator. With ``sigma0=0`` and ``lam0 > 0`` this
            is self-distillation.
    """

    real_fraction: Values

    rules: ClassVar = StagedWorkflow.rules | {"real_fraction": checks.fraction}

    def __init__(
        self,
        T0: Any,
        sigma0: Any,
        lam0: Any = 0.0,
        *,
        real_fraction: Any = 0.0,
        shared_design: bool = False,
    ) -> None:
        self._set(shared_design, T0=T0, sigma0=sigma0, lam0=lam0, real_fraction=real_fraction)

    def _draw(self, key: PRNGKeyArray, learner: Learner, m: Values) -> Design:
        return learner.draw(key, at(self.T0, m), at(self.real_fraction, m))

    def step(
        self, key: PRNGKeyArray, learner: Learner, teacher: Model, memory: Any, m: Array
    ) -> tuple[Model, Any]:
        rows, noise = jax.random.split(key)
        design = memory if self.shared_design else self._draw(rows, learner, m)
        labels = learner.label(noise, design, teacher, at(self.sigma0, m))
        return learner.fit(design, labels, at(self.lam0, m)), memory


class Blend(StagedWorkflow):
    """Each generator fits weight × fresh real labels + (1 - weight) × synthetic labels.

    Both labels belong to the same rows; the real ones have noise σ and the synthetic ones σ0.
    After He, Xu and Cheng, arXiv:2502.18049. The other arguments are those of ``Chain``.
    """

    weight: Values

    rules: ClassVar = StagedWorkflow.rules | {"weight": checks.fraction}

    def __init__(
        self, T0: Any, sigma0: Any, weight: Any, lam0: Any = 0.0, *, shared_design: bool = False
    ) -> None:
        self._set(shared_design, T0=T0, sigma0=sigma0, weight=weight, lam0=lam0)

    def step(
        self, key: PRNGKeyArray, learner: Learner, teacher: Model, memory: Any, m: Array
    ) -> tuple[Model, Any]:
        rows, real_noise, synthetic_noise = jax.random.split(key, 3)
        design = memory if self.shared_design else self._draw(rows, learner, m)
        real = learner.label(real_noise, design, learner.truth, learner.sigma)
        synthetic = learner.label(synthetic_noise, design, teacher, at(self.sigma0, m))
        weight = at(self.weight, m)
        labels = weight * real + (1 - weight) * synthetic
        return learner.fit(design, labels, at(self.lam0, m)), memory


class Accumulate(StagedWorkflow):
    """Each generation adds T0 labels to a pool, and the next generator fits the whole pool.

    After Gerstgrasser et al., arXiv:2404.01413. The first labels are the truth's, with noise σ0.

    Args:
        shared_design: every generation labels the same X, in place of fresh rows.
        subsample: fit on this many rows, drawn anew from the pool for each generator, or on the
            whole pool while it is smaller. It needs fresh designs.
    """

    subsample: int | None = eqx.field(static=True)

    def __init__(
        self,
        T0: Any,
        sigma0: Any,
        lam0: Any = 0.0,
        *,
        shared_design: bool = False,
        subsample: int | None = None,
    ) -> None:
        self._set(shared_design, T0=T0, sigma0=sigma0, lam0=lam0)
        self.subsample = None if subsample is None else checks.integer("subsample", subsample)
        if shared_design and subsample is not None:
            raise ValueError("subsample needs fresh designs: leave shared_design unset")

    def start(self, key: PRNGKeyArray, learner: Learner, n: int) -> Any:
        if self.shared_design:
            design = self._draw(key, learner, 0)
            return design, jnp.zeros(design.live.shape, learner.sigma.dtype)
        like = jax.eval_shape(lambda m: self._draw(key, learner, m), jnp.int32(0))
        pool = learner.empty_pool(like, n)
        return pool, jnp.arange(len(pool.labels) if self.subsample else 0, dtype=jnp.int32)

    def step(
        self, key: PRNGKeyArray, learner: Learner, teacher: Model, memory: Any, m: Array
    ) -> tuple[Model, Any]:
        rows, noise, subset = jax.random.split(key, 3)
        sigma0, lam0 = at(self.sigma0, m), at(self.lam0, m)
        if self.shared_design:  # fitting copies of X is fitting X to the mean of their labels
            design, mean = memory
            labels = learner.label(noise, design, teacher, sigma0)
            mean += (labels - mean) / (m + 1).astype(mean.dtype)
            return learner.fit(design, mean, lam0), (design, mean)
        pool, order = memory
        design = self._draw(rows, learner, m)
        pool = learner.add(pool, design, learner.label(noise, design, teacher, sigma0))
        design, labels = pool.design, pool.labels
        if self.subsample:
            size = min(self.subsample, len(order))
            order = partial_shuffle(subset, order, design.T.astype(jnp.int32), size)
            design = Design.of(design.X[order[:size]], jnp.minimum(design.T, size))
            labels = labels[order[:size]]
        return learner.fit(design, labels, lam0), (pool, order)
