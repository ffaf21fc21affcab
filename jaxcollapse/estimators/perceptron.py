"""The default network: dense layers with ReLU between them."""

from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..core.numerics import matmul


class Perceptron(eqx.Module):
    """Each matrix has a column for each unit, so that a batch of rows needs no transpose."""

    weights: list[Float[Array, "inputs units"]]
    biases: list[Float[Array, " units"]]

    def __call__(self, x: Float[Array, " features"]) -> Float[Array, " outputs"]:
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = jax.nn.relu(matmul(x, weight) + bias)
        return matmul(x, self.weights[-1]) + self.biases[-1]


def perceptron(
    key: PRNGKeyArray, features: int, hidden: list[int], outputs: int, dtype: jnp.dtype
) -> Perceptron:
    """Weights are uniform within ± 1 / √inputs, and biases are 0."""
    shapes = list(pairwise([features, *hidden, outputs]))
    weights = [
        jax.random.uniform(own, shape, dtype, -1, 1) / shape[0] ** 0.5
        for own, shape in zip(jax.random.split(key, len(shapes)), shapes, strict=True)
    ]
    return Perceptron(weights, [jnp.zeros(units, dtype) for _, units in shapes])
