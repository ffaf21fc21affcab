"""The benchmark suite: `make bench`. See docs/performance.md."""
