"""Processes that fit scikit-learn's models. They import this package, so it must not import JAX."""
