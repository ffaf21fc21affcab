"""Kernel ridge on a pool of real rows, in the form that every workflow runs on."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..core import Design, Learner, checks
from ..core.numerics import Values, is_traced, matmul, poison
from ..core.subsets import partial_shuffle
from ..estimators.kernel_functions import Kernel
from ..estimators.kernel_ridge import coefficients
from ..sources.data import Data
from ..workflows import Workflow


class Generator(eqx.Module):
    """The labelling function true · y(x) + Σ_i K(x, pool[rows_i]) c_i.

    The truth is no kernel expansion; ``true`` lets it share a scan with the fitted models.
    """

    rows: Int[Array, "... width"]
    c: Float[Array, "... width"]
    true: Float[Array, "..."]


class KernelLearner(Learner):
    """Each design is drawn from the pool without replacement, and holds its rows' places there.

    Attributes:
        truth: its width is that of every fitted model.
    """

    data: Data
    kernel: Kernel
    sigma: Array
    truth: Generator
    capacity: int = eqx.field(static=True)

    @classmethod
    def of(
        cls, data: Data, kernel: Kernel, sigma: Array, capacity: int, width: int = 1
    ) -> "KernelLearner":
        """A learner for traced sizes up to ``capacity``, and fits on up to ``width`` rows."""
        zeros = jnp.zeros(width, sigma.dtype)
        truth = Generator(zeros.astype(jnp.int32), zeros, jnp.ones((), sigma.dtype))
        return cls(data, kernel, sigma, truth, capacity)

    def draw(self, key: PRNGKeyArray, T: Values, real_fraction: Values = 0.0) -> Design:
        pool = len(self.data.X)
        size = self.capacity if is_traced(T) else checks.integer("T0", T)
        check_pool("T0", size, self.data)
        rows = partial_shuffle(key, jnp.arange(pool, dtype=jnp.int32), jnp.int32(pool), size)
        T = jnp.asarray(T, self.sigma.dtype)
        return Design.of(rows[:size], poison(T, checks.count.holds(T) & (size >= T)), real_fraction)

    def predict(self, model: Generator, design: Design) -> Float[Array, " rows"]:
        targets = self.data.y[design.X]
        if model is self.truth:
            return targets
        gram = self.kernel(self.data.X[design.X], self.data.X[model.rows])
        return model.true * targets + matmul(gram, model.c)

    def fit(self, design: Design, labels: Float[Array, " rows"], lam: Values = 0.0) -> Generator:
        lam = jnp.asarray(lam, labels.dtype)
        c = coefficients(self.kernel, self.data.X[design.X], labels, lam, design.live)
        padding = 0, len(self.truth.c) - len(c)
        c = jnp.pad(poison(c, design.T >= 0), padding)
        return Generator(jnp.pad(design.X, padding, "edge"), c, jnp.zeros((), c.dtype))


def check_pool(name: str, size: float, data: Data) -> None:
    if size > len(data.X):
        raise ValueError(
            f"{name} is {int(size):,}, but the pool has only {len(data.X):,} training rows, "
            "which are drawn without replacement"
        )


def widest_fit(data: Data, kernel: Kernel, workflow: Workflow, n: int, capacity: int) -> int:
    """The most rows that any generator is fitted on, found by tracing the workflow once."""
    sizes = [1]

    class Probe(KernelLearner):
        def fit(self, design: Design, labels: Array, lam: Values = 0.0) -> Generator:
            sizes.append(len(design.X))
            return self.truth

    def trace(data: Data, kernel: Kernel) -> Any:
        learner = Probe.of(data, kernel, jnp.zeros((), data.y.dtype), capacity)
        key = jax.random.key(0)
        memory = workflow.start(key, learner, n)
        model, _ = workflow.step(key, learner, learner.truth, memory, jnp.int32(0))
        if not isinstance(model, Generator) or model.rows.dtype != jnp.int32:
            raise ValueError(
                "chain must return a model from learner.fit: kernel models rest on different "
                "rows, so combine their predictions, not their coefficients"
            )

    if n:
        jax.eval_shape(trace, data, kernel)
    return max(sizes)
