"""The compiled programs: half a seed, vmapped over a batch and sharded over the local devices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from ...core.variates import threefry
from .memory import peak_bytes

SEEDS = "seeds"  # the mesh's one axis
TEACH = np.zeros(2, np.uint32)  # the stream of the generators; each T ≥ 1 has its own

# XLA stops at 256-bit vectors unless asked. Level 1 compiles sooner and runs as fast as level 3.
CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 1}


def stream(T: int) -> np.ndarray:
    return np.array(divmod(int(T), 2**32), np.uint32)


def seed_key(key: Any, seed: Any, stream: Any) -> jax.Array:
    """The key of one half of one seed. It depends on nothing else, so neither does the result."""
    wrap = partial(jax.random.wrap_key_data, impl="threefry2x32")
    of_stream = wrap(jnp.stack(threefry(wrap(key), *stream)))
    return wrap(jnp.stack(threefry(of_stream, seed, jnp.uint32(0))))


@dataclass(frozen=True)
class Skeleton:
    """A module without its arrays. Equal skeletons share their compiled programs."""

    tree: Any
    fixed: tuple[Any, ...]

    @classmethod
    def of(cls, module: Any) -> tuple["Skeleton", list[Any]]:
        leaves, tree = jax.tree.flatten(module)
        fixed = tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves)
        return cls(tree, fixed), [leaf for leaf in leaves if eqx.is_array(leaf)]

    def one_seed(self, arrays: Any, key: Any, stream: Any, seed: Any, *teachers: Any) -> Any:
        supply = iter(arrays)
        leaves = [next(supply) if leaf is None else leaf for leaf in self.fixed]
        with jax.default_matmul_precision("highest"):
            return self.tree.unflatten(leaves)(seed_key(key, seed, stream), *teachers)

    def batch(self, arrays: Any, key: Any, stream: Any, seeds: Any, *teachers: Any) -> Any:
        one = partial(_traced_once(self), arrays, key, stream)
        if len(seeds) > 1:
            return jax.vmap(one)(seeds, *teachers)
        alone = one(*jax.tree.map(lambda leaf: leaf[0], (seeds, *teachers)))
        return jax.tree.map(lambda leaf: leaf[None], alone)

    def loop(self, rounds: int, arrays: Any, key: Any, stream: Any, *columns: Any) -> Any:
        """Several batches, one after another."""
        split = jax.tree.map(lambda leaf: leaf.reshape(rounds, -1, *leaf.shape[1:]), columns)
        risks = jax.lax.map(lambda batch: self.batch(arrays, key, stream, *batch), split)
        return risks.reshape(-1, *risks.shape[2:])


@lru_cache(maxsize=256)
def _traced_once(skeleton: Skeleton) -> Any:
    return jax.jit(skeleton.one_seed)


@lru_cache(maxsize=256)
def measure(skeleton: Skeleton, tree: Any, shapes: tuple[Any, ...]) -> tuple[int, Any]:
    """One seed's peak bytes and the shape of its output, given those of arrays and teachers."""
    arrays, teachers = tree.unflatten(shapes)
    traced = _traced_once(skeleton).trace(arrays, TEACH, TEACH, TEACH[0], *teachers)
    output = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), traced.out_info
    )
    return peak_bytes(traced.jaxpr.jaxpr), output


@lru_cache(maxsize=256)
def compiled(skeleton: Skeleton, mesh: Mesh, halves: int, rounds: int) -> Callable[..., Any]:
    """The program for a batch. ``halves`` is 1 for the generators, and 2 downstream of them."""
    program: Callable[..., Any] = skeleton.batch if rounds == 1 else partial(skeleton.loop, rounds)
    if mesh.size > 1:
        split = PartitionSpec(SEEDS)
        specs = (PartitionSpec(),) * 3 + (split,) * halves
        program = jax.shard_map(
            program, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False
        )
    on_cpu = mesh.devices.flat[0].platform == "cpu"
    return jax.jit(program, compiler_options=CPU_OPTIONS if on_cpu else None)
