"""The ``jaxcollapse`` command. JAX is imported only once a command runs."""

from .commands import app, main

__all__ = ["app", "main"]
