import jax
import pytest


@pytest.fixture(autouse=True)
def quick_compilation():
    """These programs run on a few dozen rows, so optimising them costs more than it saves."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
