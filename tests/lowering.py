"""Lower a function for GPU and TPU on a machine with neither, and read the program."""

import jax
import numpy as np

from jaxcollapse.core.numerics import cast
from jaxcollapse.driver.execution import programs


def assert_lowers(function, *arguments):
    """Returns the shape of the output."""
    compiled = jax.jit(function)
    for platform in "cuda", "tpu":
        exported = jax.export.export(compiled, platforms=[platform])
        text = exported(*arguments).mlir_module()
        assert "callback" not in text, "a host callback keeps a program out of the cache"
        for line in text.splitlines():
            if "stablehlo.dot" in line:
                assert "[HIGHEST, HIGHEST]" in line, f"no full precision on {platform}: {line}"
    return compiled.eval_shape(*arguments)


def assert_seed_lowers(experiment):
    """Both halves of a seed, batched as the driver runs them, in float32."""
    seeds, teachers = np.arange(4, dtype=np.uint32), ()
    for half in experiment.teach, *experiment.assess:
        skeleton, arrays = programs.Skeleton.of(cast(half, np.float32))
        keys = programs.TEACH, programs.TEACH
        output = assert_lowers(skeleton.batch, arrays, *keys, seeds, *teachers)
        teachers = teachers or (output,)
