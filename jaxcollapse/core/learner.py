"""What a workflow may ask of a family of models: draw, predict, label, fit."""

import abc
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from . import checks
from .numerics import Values, is_traced

Model = Any  # a pytree of arrays: weights for a linear model, rows and coefficients for a kernel


class Design(eqx.Module):
    """The inputs of one stage. Arrays keep one shape over the generations, so some rows may pad.

    Attributes:
        X: one row per input: its features, or for a kernel its place in the data set.
        live: false for padding, which ``fit`` ignores.
        real: true where ``label`` keeps the true label.
        T: the sample size, which scales the ridge.
    """

    X: Array
    live: Bool[Array, " rows"]
    real: Bool[Array, " rows"]
    T: Float[Array, ""]

    @classmethod
    def of(cls, X: Array, T: Array, real_fraction: Values = 0.0) -> "Design":
        """The first ``T`` rows of ``X``; the first ``round(real_fraction * T)`` are real."""
        row = jnp.arange(len(X), dtype=T.dtype)
        return cls(X, row < T, row < jnp.round(real_fraction * T), T)

    def keep(self, chosen: Bool[Array, " rows"]) -> "Design":
        """The design with only the chosen rows."""
        live = self.live & chosen
        return Design(self.X, live, self.real, live.sum().astype(self.T.dtype))


class Pool(eqx.Module):
    """Labelled rows gathered over the generations, live ones first."""

    design: Design
    labels: Float[Array, " rows"]


class Learner(eqx.Module):
    """A true distribution and a way to fit it. Linear and kernel regression each provide one.

    Attributes:
        truth: the model that gives noiseless true labels.
        sigma: the noise on true labels.
        capacity: the rows that a design is padded to when its size is traced.
    """

    if TYPE_CHECKING:  # a subclass gives each as a field or as a property

        @property
        def truth(self) -> Model: ...
        @property
        def sigma(self) -> Array: ...
        @property
        def capacity(self) -> int: ...

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray, T: Values, real_fraction: Values = 0.0) -> Design:
        """``T`` fresh inputs."""

    @abc.abstractmethod
    def predict(self, model: Model, design: Design) -> Float[Array, " rows"]:
        """A model's noiseless labels."""

    @abc.abstractmethod
    def fit(self, design: Design, labels: Float[Array, " rows"], lam: Values = 0.0) -> Model:
        """Ridge regression on the live rows, equation (5); the minimum-norm fit at λ = 0."""

    def rows_for(self, T: Values) -> int:
        """The rows of a design of size ``T``: T itself if it is known, else the capacity."""
        if not is_traced(T):
            return checks.integer("T", T)
        if not self.capacity:
            raise ValueError("T is traced: give draw an int, or the workflow a capacity method")
        return self.capacity

    def noise(self, key: PRNGKeyArray, design: Design) -> Float[Array, " rows"]:
        """A standard normal for each row."""
        return jax.random.normal(key, design.live.shape, self.sigma.dtype)

    def label(
        self, key: PRNGKeyArray, design: Design, teacher: Model, sigma0: Values
    ) -> Float[Array, " rows"]:
        """The teacher's labels with noise ``sigma0``; real rows get true labels with noise σ."""
        noise = self.noise(key, design)
        real = self.predict(self.truth, design) + self.sigma * noise
        return jnp.where(design.real, real, self.predict(teacher, design) + sigma0 * noise)

    def empty_pool(self, like: Design, n: int) -> Pool:
        """Room for ``n`` designs of this shape."""
        X = jnp.zeros((n * len(like.X), *like.X.shape[1:]), like.X.dtype)
        T = jnp.zeros((), like.T.dtype)
        return Pool(Design.of(X, T), jnp.zeros(len(X), T.dtype))

    def add(self, pool: Pool, design: Design, labels: Float[Array, " rows"]) -> Pool:
        """The pool with a freshly drawn design and its labels appended."""
        start = pool.design.T.astype(jnp.int32)
        X = jax.lax.dynamic_update_slice_in_dim(pool.design.X, design.X, start, 0)
        labels = jax.lax.dynamic_update_slice_in_dim(pool.labels, labels, start, 0)
        return Pool(Design.of(X, pool.design.T + design.T), labels)
