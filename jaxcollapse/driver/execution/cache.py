"""Where downloads and compiled programs are kept between runs."""

import os
from pathlib import Path

import jax
import platformdirs


def folder() -> Path:
    """``$JAXCOLLAPSE_CACHE``, or else the user's cache folder."""
    return Path(os.environ.get("JAXCOLLAPSE_CACHE") or platformdirs.user_cache_dir("jaxcollapse"))


def keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache for this process, unless the user has set one up."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
