"""Any number of passes through one ridge filter, as a sum of single fits with complex ridges.

A shared design applies functions F of its sample covariance, which are polynomials in the filter
A(x) = x / (x + λ0). If F(0) = 0, Cauchy's formula around the pole of A gives

    F(x) = Σ_i c_i x / (x + λ_i),   c_i = F(-λ_i) dy_i / 2πi,   λ_i = λ0 exp(y_i).

The contour is an ellipse in y. It keeps |Aⁿ| near or below 1, so nothing cancels however large
n is, and it does not depend on the spectrum. Arrays hold its upper half; the rest is conjugate.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from ...core.numerics import matmul
from ...sources import Problem
from ..blocks import block_size, over_cells, sum_over_blocks
from ..fixed_point import implicit, iterate
from ..modes import Shares, Split, ratio
from ..stage import signal

NODES = 64  # the quadrature's relative error is 1e-10 at n = 100 and 1e-5 at n = 10,000
HEIGHT = 2.3  # between π/2, below which |A| > 1, and π, where the eigenvalues lie
MARGIN = 2.0  # beyond 0 ≤ y ≤ log n, where Aⁿ is large

Nodes = Complex[Array, "*n nodes"]


class Contour(NamedTuple):
    """The nodes λ_i / λ0, from right to left, and their weights dy_i / 2πi."""

    nodes: Nodes
    weights: Nodes

    @classmethod
    def around(cls, n: Array) -> "Contour":
        """A contour for up to ``n`` passes."""
        angle = (jnp.arange(NODES, dtype=n.dtype) + 0.5) * (jnp.pi / NODES)
        centre, cos, sin = jnp.log(jnp.maximum(n, 1)) / 2, jnp.cos(angle), jnp.sin(angle)
        y = centre + (centre + MARGIN) * cos + 1j * HEIGHT * sin
        return cls(jnp.exp(y), (HEIGHT * cos + 1j * (centre + MARGIN) * sin) / (2 * NODES))

    def kappas(self, spectrum: Array, T: Array, lam0: Array, kappa0: Array) -> Nodes:
        """Equation (11) at each node, each solved from its neighbour's root."""
        lams = lam0 * self.nodes
        s, rows, first, known = jax.lax.stop_gradient((spectrum, T, kappa0, lams))

        def follow(root: Array, lam: Array) -> tuple[Array, Array]:
            root = iterate(root, s, rows, lam)
            return root, root

        # κ(λ) / λ falls with λ, so the first guess lies above the root, as Newton's steps need.
        roots = jax.lax.scan(follow, first * jax.lax.stop_gradient(self.nodes[0]), known)[1]
        stray = roots.imag < -1e-3 * abs(roots)  # the one true root is in the upper half plane
        roots = jnp.where(stray, jnp.nan, roots)
        return implicit(roots, spectrum, T, lams)


def _whole(half: Array) -> Array:
    return jnp.concatenate([half, half.conj()], axis=-1)


def filtered(
    problem: Problem, T: Array, kappa0: Array, kappas: Nodes, lost: Nodes, noise: Nodes
) -> tuple[Float[Array, "n d"], Float[Array, "n d"]]:
    """The lost share and the variance of sums of fits to one design.

    Two fits to the same rows covary as in a single stage, with a², b² and df2 replaced by the
    products of their shares. The signal is the sum -Σ lost_i A_i, and the label noise has the
    covariance of the pair (A at λ0, Σ noise_i A_i).
    """
    everyone = jnp.concatenate([_whole(kappas), kappa0[None]])

    def sums(spectrum: Array, power: Array) -> tuple[Split, Array, Array]:
        a, b, strong = Shares.of(spectrum[:, None], everyone)
        df1 = Split(strong.astype(T.dtype), jnp.where(strong, -b, a))
        overlap = matmul(a[:, :NODES].T, b)
        missed = matmul(b[:, :NODES].T * power, b[:, :-1])
        return jax.tree.map(lambda x: x[:, :NODES].sum(0), df1), overlap, missed

    df1, overlap, missed = sum_over_blocks(
        sums, problem.spectrum, signal(problem), size=block_size(len(everyone))
    )
    slack = df1.slack(T)[:, None] + overlap  # T - Σ a_i a_k = T - df1_i + Σ a_i b_k
    coupling, noise = ratio(missed, slack[:, :-1]), ratio(noise, slack[:, -1])

    def cell(slot: Array, s: Array) -> tuple[Array, Array]:
        a, b, _ = Shares.of(s, kappas)
        fits = lost[slot] * a
        variance = (fits * matmul(coupling, _whole(fits))).sum()
        variance += Shares.of(s, kappa0).a * (noise[slot] * a).sum()
        return -2 * (lost[slot] * b).sum().real, 2 * variance.real

    return over_cells(cell, jnp.arange(len(lost))[:, None], problem.spectrum, width=2 * NODES)
