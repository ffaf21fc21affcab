"""The generators' means and variances, by the methods that docs/theory.md names."""
