"""The second half of a seed: one data set, and its fit for every generator and λ."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ...core.numerics import Values, matmul, safe_sqrt
from ...core.variates import normal, split
from ...linalg import errors
from . import averaged
from .bidiagonal import ISOTROPIC_ROUTES, Bidiagonal
from .designs import Source
from .reduced import ReducedLearner
from .teachers import Spherical, Teachers
from .whitened import Whitened


class Downstream(eqx.Module):
    """Called with a key and the generators, gives the risk for each of them and each λ.

    Attributes:
        lam: in the units of the whitened spectrum.
        average: give the mean over the label noise, and over the direction of a spherical
            teacher's error, in place of one draw of them (Theorem 4.2).
        spectral: the problem is conditioned well enough to take those means from one eigh.
    """

    world: Whitened
    T: Values
    lam: Values
    real_fraction: Values
    source: Source = eqx.field(static=True)
    route: str = eqx.field(static=True)
    average: bool = eqx.field(static=True, default=False)
    spectral: bool = eqx.field(static=True, default=False)

    def __call__(self, key: PRNGKeyArray, teachers: Teachers) -> Float[Array, "n lam"]:
        stage = self._isotropic if self.route in ISOTROPIC_ROUTES else self._dense
        rows, span, noise = split(key, 3)
        return jnp.maximum(stage(rows, span, noise, teachers), 0)

    def _isotropic(self, rows: Array, span: Array, noise: Array, teachers: Teachers) -> Array:
        k, world = self.source.rows, self.world
        design = Bidiagonal.draw(rows, self.T, world.d, k)
        vectors, coefficients = self._span(span, teachers, k + 1)
        noise = self._sigma * normal(noise, k, self.T.dtype) / self.T**0.5
        labels = jnp.concatenate([noise[None], design.times(vectors)])
        _, gram = design.fit(self.route, labels, safe_sqrt((world.signal**2).sum()), self.lam)
        assert coefficients is not None
        risk = _quadratic(coefficients, gram)
        if self.average:
            noise_gain, teacher_gain = averaged.bidiagonal_gains(design, self.lam)
            risk += self._means(teachers, noise_gain / self.T, teacher_gain)
        return risk

    def _dense(self, rows: Array, span: Array, noise: Array, teachers: Teachers) -> Array:
        learner = ReducedLearner(self.world, self.source, self.route)
        design = learner.draw(rows, self.T, self.real_fraction)
        vectors, coefficients = self._span(span, teachers, self.world.d)
        taught = jnp.where(design.real, 0, matmul(vectors, design.X.T))
        noise, signal = self._sigma * learner.noise(noise, design)[None], self.world.signal[None]
        if coefficients is None:
            u = errors(self.route, learner.system(design, noise + taught, signal), self.lam)
            risk = (u * u).sum(axis=-1).T
        else:
            parts = jnp.concatenate([noise, taught]), jnp.pad(signal, ((0, len(taught)), (0, 0)))
            u = errors(self.route, learner.system(design, *parts), self.lam).swapaxes(0, 1)
            gram = jnp.array([[(a * b).sum(axis=-1) for a in u] for b in u])
            risk = _quadratic(coefficients, gram)
        if self.average:
            system = learner.system(design, jnp.where(design.real, 0, design.X.T), signal)
            risk += self._means(teachers, *averaged.dense_gains(system, self.lam, self.spectral))
        return risk

    def _span(self, key: PRNGKeyArray, teachers: Teachers, width: int) -> tuple:
        vectors, coefficients = teachers.span(key, self.world, width)
        if self.average and isinstance(teachers, Spherical):
            return vectors[:0], teachers.radius[:, None][:, :0]
        return vectors, coefficients

    @property
    def _sigma(self) -> Array | float:
        """The label noise that is drawn rather than averaged."""
        return 0.0 if self.average else self.world.sigma

    def _means(self, teachers: Teachers, noise_gain: Array, teacher_gain: Array) -> Array:
        total = self.world.sigma**2 * noise_gain
        if isinstance(teachers, Spherical):
            return total + teachers.radius[:, None] ** 2 / self.world.rank * teacher_gain
        return total[None]


def _quadratic(coefficients: Float[Array, "n m"], gram: Float[Array, "1+m 1+m lam"]) -> Array:
    """‖u_0 + Σ_i c_i u_i‖² for each row c, from the Gram matrix of the u."""
    c = jnp.pad(coefficients, ((0, 0), (1, 0)), constant_values=1)
    m = range(len(gram))
    return jnp.asarray(sum((c[:, i] * c[:, j])[:, None] * gram[i, j] for i in m for j in m))
