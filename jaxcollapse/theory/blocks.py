"""Grids of any size in bounded memory: a grid times a spectrum is never held at once."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ..model.numerics import Values

BLOCK = 2**17  # numbers in one temporary array: it stays in a CPU's cache


def block_size(width: int) -> int:
    """How many cells go together when each needs ``width`` numbers."""
    return max(1, BLOCK // width)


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


def sum_over_modes(function: Callable[..., Any], *modes: Values, width: int) -> Any:
    """Add up ``function`` over blocks of the modes. Modes that are 0 must add nothing."""
    d = len(modes[0])
    blocks = -(-d // block_size(width))
    if blocks == 1:
        return function(*modes)
    tiles = [jnp.pad(array, (0, -d % blocks)).reshape(blocks, -1) for array in modes]
    like = jax.eval_shape(function, *(tile[0] for tile in tiles))

    def add(total: Any, tile: list[Values]) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, jax.checkpoint(function)(*tile)), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, like), tiles)[0]
