"""Exact samplers of the generators that need no design matrix. Each returns generators 0 to n."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ...core.numerics import Values, safe_sqrt
from ...core.variates import chi_squared, normal, split, white_rows
from ...workflows import Accumulate, Blend, Chain, StagedWorkflow, Workflow
from .bidiagonal import Bidiagonal
from .teachers import Planar, Spherical
from .whitened import Whitened


def mixes_rows(workflow: Workflow) -> Values:
    """Whether some generator gets real rows among its synthetic ones."""
    return isinstance(workflow, Chain) and (workflow.real_fraction > 0).any()


def is_least_squares(workflow: StagedWorkflow, rank: Values) -> Values:
    """Whether ``least_squares`` or ``mixed_least_squares`` applies."""
    if isinstance(workflow, Accumulate) and not workflow.shared_design:
        return False
    plain = (workflow.lam0 == 0).all() & (rank <= workflow.T0).all()
    return plain & (mixes_rows(workflow) == 0) if workflow.shared_design else plain


def _labels(workflow: StagedWorkflow, sigma: Array, n: int) -> tuple[Array, Array]:
    """Each generator sees the labels of (keep × its teacher's error), plus noise: both factors."""
    sigma0 = workflow.over("sigma0", n)
    if isinstance(workflow, Blend):
        weight = workflow.over("weight", n)
        return 1 - weight, safe_sqrt((weight * sigma) ** 2 + ((1 - weight) * sigma0) ** 2)
    if isinstance(workflow, Accumulate):  # least squares on one X: the new labels are 1/m of all
        return jnp.ones_like(sigma0), sigma0 / jnp.arange(1, n + 1, dtype=sigma0.dtype)
    return jnp.ones_like(sigma0), sigma0


def least_squares(
    key: PRNGKeyArray, world: Whitened, workflow: StagedWorkflow, n: int, average: bool = False
) -> Spherical:
    """An OLS fit adds noise × z / √χ²(T0 - d + 1) to the error, with z standard normal.

    Given the χ² draws, of which a shared design has one, the sum is normal with a scalar
    variance. ``average`` puts means in place of the draws, where those are finite.
    """
    keep, noise = _labels(workflow, world.sigma, n)
    dof = workflow.over("T0", 1 if workflow.shared_design else n) - world.rank + 1
    dof = jnp.concatenate([world.rank[None], dof])
    draws = chi_squared(key, dof)
    squared_norm = world.rank if average else draws[0]
    draws = jnp.where(average & (dof > 2), dof - 2, draws)[1:]

    def generation(variance: Array, x: tuple[Array, Array]) -> tuple[Array, Array]:
        variance = x[0] * variance + x[1]
        return variance, variance

    _, variances = jax.lax.scan(generation, 0 * world.rank, (keep**2, noise**2 / draws))
    return Spherical(safe_sqrt(jnp.pad(variances, (1, 0)) * squared_norm))


def mixed_least_squares(
    key: PRNGKeyArray, world: Whitened, chain: StagedWorkflow, n: int
) -> Spherical:
    """OLS on real and synthetic rows together.

    Turn the first feature along the teacher's error; its column has norms g1 on the real rows and
    g2 on the others. The labels are a multiple of that column plus a remainder, which the other
    d - 1 features fit as they would fit noise.
    """
    T, d, sigma = chain.over("T0", n), world.rank, world.sigma
    real = jnp.round(chain.over("real_fraction", n) * T)
    dof = [real, T - real, real - 1, T - real - 1, d - 1 + 0 * T, T - d, T - d + 1]
    chi_key, normal_key = split(key)
    draws = chi_squared(chi_key, jnp.stack(dof, axis=1)), white_rows(normal_key, (n, 3), T.dtype)

    def generation(radius: Array, x: tuple[Array, ...]) -> tuple[Array, Array]:
        (real, synthetic, real_rest, synthetic_rest, inside, outside, pivot), z, sigma0 = x
        g1, g2, total = jnp.sqrt(real), jnp.sqrt(synthetic), real + synthetic
        y1 = jnp.where(real > 0, sigma * z[0], 0)
        y2 = jnp.where(synthetic > 0, radius * g2 + sigma0 * z[1], 0)
        remainder = (g2 * y1 - g1 * y2) ** 2 / total
        remainder += sigma**2 * real_rest + sigma0**2 * synthetic_rest
        others = remainder * jnp.where(inside > 0, inside / (inside + outside), 0) / pivot
        first = (g1 * y1 + g2 * y2) / total + safe_sqrt(others / total) * z[2]
        radius = safe_sqrt(first**2 + others)
        return radius, radius

    _, radii = jax.lax.scan(generation, 0 * d, (*draws, chain.over("sigma0", n)))
    return Spherical(jnp.pad(radii, (1, 0)))


def isotropic_stages(
    key: PRNGKeyArray, world: Whitened, workflow: StagedWorkflow, n: int, route: str, rows: int
) -> Planar:
    """For Σ ∝ I and fresh designs: any T0 and any ridge, one bidiagonal stage per generation."""
    signal = safe_sqrt((world.signal**2).sum())

    def generation(teacher: Planar, x: tuple[Array, ...]) -> tuple[Planar, Planar]:
        m, T, lam, keep, noise = x
        design_key, span_key, noise_key = split(jax.random.fold_in(key, m), 3)
        design = Bidiagonal.draw(design_key, T, world.d, rows)
        vectors, _ = teacher.span(span_key, world, rows + 1)
        error = keep * (teacher.along * vectors[0] + teacher.across * vectors[1])
        residuals = design.times(error[None]) + noise * normal(noise_key, rows, T.dtype) / T**0.5
        along, gram = design.fit(route, residuals, signal, lam[None])
        student = Planar(along[0], safe_sqrt(jnp.maximum(gram[0, 0] - along[0] ** 2, 0)))
        return student, student

    settings = workflow.over("T0", n), world.ridge(workflow.over("lam0", n))
    inputs = jnp.arange(n, dtype=jnp.int32), *settings, *_labels(workflow, world.sigma, n)
    truth = jnp.zeros(1, signal.dtype)
    _, students = jax.lax.scan(generation, Planar(truth, truth), inputs)
    return jax.tree.map(lambda column: jnp.pad(column[:, 0], (1, 0)), students)
