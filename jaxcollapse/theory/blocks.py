"""Grids of any size in bounded memory: a grid times a spectrum is never held at once."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from ..core.numerics import Values

CPU_BLOCK, ACCELERATOR_BLOCK = 2**17, 2**25  # numbers in one temporary array
LONGEST_SUM = 512  # a longer running total would lose its last terms in float32


def block_size(width: int) -> int:
    """How many cells go together when each needs ``width`` numbers."""
    return max(1, (CPU_BLOCK if jax.default_backend() == "cpu" else ACCELERATOR_BLOCK) // width)


def over_cells(function: Callable[..., Any], *arguments: Values, width: int) -> Any:
    """Apply a function of scalars to every cell of the broadcast arguments, block by block.

    ``width`` is the count of numbers that one cell works on. Scalar arguments are not batched.
    """
    shape = jnp.broadcast_shapes(*map(jnp.shape, arguments))
    cells = math.prod(shape)
    varies = [jnp.size(argument) > 1 for argument in arguments]
    blocks = -(-cells // block_size(width))
    size = -(-cells // blocks)

    def tile(argument: Values) -> Values:
        flat = jnp.broadcast_to(argument, shape).ravel()
        return jnp.pad(flat, (0, blocks * size - cells), mode="edge").reshape(blocks, size)

    def cell(values: list[Values]) -> Any:
        given = iter(values)
        pairs = zip(arguments, varies, strict=True)
        return function(*(next(given) if v else jnp.reshape(x, ()) for x, v in pairs))

    tiles = [tile(argument) for argument, v in zip(arguments, varies, strict=True) if v]
    if cells == 1:
        result = jax.tree.map(lambda leaf: leaf[None, None], cell([]))
    elif blocks == 1:
        result = jax.tree.map(lambda leaf: leaf[None], jax.vmap(cell)([t[0] for t in tiles]))
    else:  # recomputing a block in reverse mode keeps gradients in the same memory
        result = jax.lax.map(jax.checkpoint(jax.vmap(cell), prevent_cse=False), tiles)

    def untile(leaf: Values) -> Values:
        return leaf.reshape(-1, *leaf.shape[2:])[:cells].reshape(shape + leaf.shape[2:])

    return jax.tree.map(untile, result)


def sum_over_modes(terms: Callable[..., Any], *modes: Any, cells: int) -> Any:
    """Add up ``terms(*mode)``, a pytree of arrays over a grid of ``cells``, across the modes.

    A large grid takes a few modes at a time and updates its running totals, which stay in the
    cache. On a CPU that is several times faster than reducing a grid-by-modes array.
    """
    lanes = len(jax.tree.leaves(modes)[0])
    if lanes > block_size(cells):
        lanes = max(1, block_size(cells) // 16)
    axis = 0 if cells > lanes else -1  # the longer axis goes last, where it vectorises
    totals = sum_over_blocks(jax.vmap(terms, out_axes=axis), *modes, size=lanes)
    return jax.tree.map(lambda total: total.sum(axis), totals)


def sum_over_blocks(function: Callable[..., Any], *modes: Any, size: int) -> Any:
    """Add up ``function`` over blocks of ``size`` modes. Modes that are 0 must add nothing."""
    d = len(jax.tree.leaves(modes)[0])
    if d <= size:
        return function(*modes)
    blocks = -(-d // size)
    if blocks > LONGEST_SUM:
        function = partial(sum_over_blocks, function, size=size)
        blocks = -(-blocks // LONGEST_SUM)
    size = -(-d // blocks)

    def tile(array: Values) -> Values:
        padding = [(0, blocks * size - d)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(blocks, size, *array.shape[1:])

    tiles = jax.tree.map(tile, modes)
    first = jax.tree.map(lambda t: jax.ShapeDtypeStruct(t.shape[1:], t.dtype), tiles)
    function = jax.checkpoint(function, prevent_cse=False)
    like = jax.eval_shape(function, *first)

    def add(total: Any, block: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(*block)), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, like), tiles)[0]
