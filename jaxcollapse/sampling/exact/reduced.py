"""Linear regression for the built-in workflows, in time that does not grow with T0."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ...core import Design, Learner
from ...core.learner import Pool
from ...core.numerics import Values, matmul
from ...core.variates import variate_at
from ...linalg import System, errors
from .designs import Source, triangulate
from .whitened import Whitened


class ReducedLearner(Learner):
    """Designs are triangular factors and models are whitened errors, so the truth is zero.

    This is exact for any workflow that only takes weighted means of Gaussian-noise labels.
    """

    world: Whitened
    source: Source = eqx.field(static=True)
    route: str = eqx.field(static=True)

    @property
    def truth(self) -> Array:
        return jnp.zeros_like(self.world.signal)

    @property
    def sigma(self) -> Array:
        return self.world.sigma

    @property
    def capacity(self) -> int:
        return self.source.rows

    def draw(self, key: PRNGKeyArray, T: Values, real_fraction: Values = 0.0) -> Design:
        return self.source.draw(key, T, real_fraction, self.world.d)

    def noise(self, key: PRNGKeyArray, design: Design) -> Array:
        """A row's draw depends on its place in its block, so that padding does not change it."""
        place = jnp.arange(len(design.X)) % self.source.rows
        return variate_at(key, design.real, place, self.sigma.dtype)

    def predict(self, model: Array, design: Design) -> Array:
        return matmul(design.X, model)

    def label(self, key: PRNGKeyArray, design: Design, teacher: Array, sigma0: Values) -> Array:
        """True labels are zero here, which saves a pass over the design."""
        noise = jnp.where(design.real, self.sigma, sigma0) * self.noise(key, design)
        return jnp.where(design.real, 0, self.predict(teacher, design)) + noise

    def system(self, design: Design, labels: Array, signals: Array) -> System:
        """The ridge problem for several rows of labels."""
        R, live = design.X, design.live
        if not self.source.triangular:
            R, labels, live = triangulate(design, labels, self.source.singular)
        return System.of(self.world.spectrum, R, live, design.T, labels, signals)

    def fit(self, design: Design, labels: Array, lam: Values = 0.0) -> Array:
        system = self.system(design, labels[None], self.world.signal[None])
        return errors(self.route, system, self.world.ridge(lam)[None])[0, 0]

    def empty_pool(self, like: Design, n: int) -> Pool:
        if self.source.kind == "rows":
            return super().empty_pool(like, n)
        X = jnp.zeros((min(n * len(like.X), self.world.d), self.world.d), like.X.dtype)
        return Pool(Design.of(X, jnp.zeros((), X.dtype)), jnp.zeros(len(X), X.dtype))

    def add(self, pool: Pool, design: Design, labels: Array) -> Pool:
        if self.source.kind == "rows":
            return super().add(pool, design, labels)
        old, T, k = pool.design, pool.design.T + design.T, len(pool.labels)
        live = jnp.concatenate([old.live, design.live])
        both = Design(jnp.concatenate([old.X, design.X]), live, jnp.zeros_like(live), T)
        R, labels, _ = triangulate(both, jnp.concatenate([pool.labels, labels])[None])
        return Pool(Design.of(R[:k], T), labels[0, :k])
