import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq

from jaxcollapse.descent import minimize_box, minimize_ridge


def two_wells(lam, tilt, centre):
    """Wells near λ = centre and λ = centre × e^12, and the value 1 at both ends."""
    t = jnp.log(lam / centre)
    return 1 - (0.5 + tilt) / jnp.cosh(t) - (0.5 - tilt) / jnp.cosh(t - 12)


def test_the_deeper_well_wins_and_moves_with_its_parameter(x64):
    def best(centre, tilt):
        found = minimize_ridge(two_wells, 1e-4, 1e8, (tilt, centre), batch=8)
        return found.lam, found.converged

    tilts = jnp.array([1e-6, -1e-6])
    lams = jax.jit(jax.vmap(jax.value_and_grad(best, has_aux=True), (None, 0)))
    (lam, converged), slope = lams(2.0, tilts)
    shift = brentq(
        lambda t: np.sinh(t) / np.cosh(t) ** 2 - np.tanh(12 - t) / np.cosh(12 - t), -1, 1
    )
    np.testing.assert_allclose(lam, 2 * np.exp([shift, 12 - shift]), rtol=1e-9)
    np.testing.assert_allclose(slope, lam / 2, rtol=1e-9)
    assert converged.all()


def test_minima_outside_the_range_and_at_the_ends():
    def shrinkage(lam, signal, noise):
        return signal / (1 + 1 / lam) ** 2 + noise / (1 + lam) ** 2  # least at noise / signal

    def best(signal, noise):
        return minimize_ridge(shrinkage, 0.1, 10.0, (signal, noise))[:3]

    signal, noise = np.float32([1, 1, 1, 0, np.nan]), np.float32([1e-8, 1e5, 0, 1, 1])
    lam, _, converged = jax.jit(jax.vmap(best))(signal, noise)
    np.testing.assert_allclose(lam[:4], [1e-8, 1e5, 0, np.inf], rtol=1e-4)
    assert converged.tolist() == [True, True, True, True, False]


@pytest.mark.parametrize("target", [[0.3, 0.8], [1.4, 0.5], [-0.2, 0.0]])
def test_a_narrow_valley_in_the_cube(target):
    curvature = np.diag([1.0, 300.0])

    def objective(x):
        return (x - target) @ curvature @ (x - target), 2 * curvature @ (x - target)

    descent = minimize_box(objective, 2, 1e-15)
    assert descent.converged
    np.testing.assert_allclose(descent.points[-1], np.clip(target, 0, 1), atol=1e-6)


def test_the_cube_search_is_global():
    def ripples(x):
        return (x[0] - 0.75) ** 2 - np.cos(8 * np.pi * x[0]), 2 * (x - 0.75) + 8 * np.pi * np.sin(
            8 * np.pi * x
        )

    assert minimize_box(ripples, 1, 1e-15).points[-1] == pytest.approx([0.75])
