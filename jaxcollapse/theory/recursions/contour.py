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
from ..blocks import block_size, over_cells, sum_over_blocks
from ..fixed_point import implicit, iterate
from ..modes import Modes, Split, ratio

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

    def kappas(self, modes: Modes, T: Array, lam0: Array, kappa0: Array) -> Nodes:
        """Equation (11) at each node, each solved from its neighbour's root."""
        lams = lam0 * self.nodes
        frozen, rows, first, known = jax.lax.stop_gradient((modes, T, kappa0, lams))

        def follow(root: Array, lam: Array) -> tuple[Array, Array]:
            root = iterate(root, frozen, rows, lam)
            return root, root

        # κ(λ) / λ falls with λ, so the first guess lies above the root, as Newton's steps need.
        roots = jax.lax.scan(follow, first * jax.lax.stop_gradient(self.nodes[0]), known)[1]
        stray = roots.imag < -1e-3 * abs(roots)  # the one true root is in the upper half plane
        roots = jnp.where(stray, jnp.nan, roots)
        return implicit(roots, modes, T, lams, None)


def _whole(half: Array) -> Array:
    return jnp.concatenate([half, half.conj()], axis=-1)


def filtered(
    modes: Modes, T: Array, kappa0: Array, kappas: Nodes, lost: Nodes, noise: Nodes
) -> tuple[Float[Array, "n d"], Float[Array, "n d"]]:
    """The lost share and the variance of sums of fits to one design.

    Two fits to the same rows covary as in a single stage, with a², b² and df2 replaced by the
    products of their shares. The signal is the sum -Σ lost_i A_i, and the label noise has the
    covariance of the pair (A at λ0, Σ noise_i A_i).
    """
    everyone = jnp.concatenate([_whole(kappas), kappa0[None]])

    def sums(block: Modes) -> tuple[Split, Array, Array]:
        a, b, _ = shares = block.shares(everyone[:, None])
        overlap = matmul(a[:NODES] * block.number, b.T)
        missed = matmul(b[:NODES] * block.power, b[:-1].T)
        return jax.tree.map(lambda x: x[:NODES].sum(1), block.df1(shares)), overlap, missed

    df1, overlap, missed = sum_over_blocks(sums, modes, size=block_size(len(everyone)))
    slack = df1.slack(T)[:, None] + overlap  # T - Σ a_i a_k = T - df1_i + Σ a_i b_k
    coupling, noise = ratio(missed, slack[:, :-1]), ratio(noise, slack[:, -1])

    def cell(slot: Array, j: Array) -> tuple[Array, Array]:
        mode = Modes(*(field[j] for field in modes))
        a, b, _ = mode.shares(kappas)
        fits = lost[slot] * a
        variance = (fits * matmul(coupling, _whole(fits))).sum()
        variance += mode.shares(kappa0).a * (noise[slot] * a).sum()
        return -2 * (lost[slot] * b).sum().real, 2 * variance.real

    slots, places = jnp.arange(len(lost))[:, None], jnp.arange(len(modes.spectrum))
    return over_cells(cell, slots, places, width=2 * NODES)
