"""The seeds done so far: their samples, or only their moments."""

from typing import Any, NamedTuple

import numpy as np

BLOCK = 256  # samples are summed in fixed blocks, so that batching cannot change the rounding


class Moments(NamedTuple):
    """A count, a mean, and the sum of squared deviations from it."""

    seeds: int
    mean: Any = 0.0
    scatter: Any = 0.0

    def with_(self, samples: np.ndarray) -> "Moments":
        """Add samples by the pairwise update of Chan, Golub and LeVeque, which cancels nothing."""
        seeds, share = self.seeds + len(samples), len(samples) / (self.seeds + len(samples))
        with np.errstate(all="ignore"):
            mean = samples.mean(axis=0, dtype=np.float64)
            deviations, shift = samples - mean, mean - self.mean
            scatter = np.einsum("i...,i...->...", deviations, deviations)
            scatter += self.scatter + shift * (shift * (self.seeds * share))
            return Moments(seeds, self.mean + share * shift, scatter)


class Tally:
    """Takes the seeds in order. Its state is valid at every moment, so Ctrl-C can save it.

    Attributes:
        first: seed 0. A resumed run repeats it, to prove that the code still draws the same.
    """

    def __init__(self, seeds: int, shape: tuple[int, ...], dtype: np.dtype, summary: bool) -> None:
        self._room = None if summary else np.empty((seeds, *shape), dtype)
        self._filled, self._moments = 0, Moments(0)
        self.first: np.ndarray | None = None

    @property
    def seeds(self) -> int:
        return self._moments.seeds if self._room is None else self._filled

    @property
    def samples(self) -> np.ndarray | None:
        return None if self._room is None else self._room[: self._filled]

    def add(self, samples: np.ndarray) -> None:
        if self.first is None:
            self.first = samples[0].copy()
        if self._room is None:
            self._moments = self._moments.with_(samples)
            return
        self._room[self._filled : self._filled + len(samples)] = samples
        self._filled += len(samples)
        while (summed := self._moments.seeds) + BLOCK <= self._filled:
            self._moments = self._moments.with_(self._room[summed : summed + BLOCK])

    def restore(self, saved: dict[str, Any]) -> None:
        """Start from the variables of a saved run."""
        if "risk" in saved:
            self.add(saved["risk"])
        else:
            seeds, self.first = int(saved["seeds"]), saved["first_seed"]
            self._moments = Moments(seeds, saved["sample_mean"], saved["sample_scatter"])

    def moments(self) -> Moments:
        if self._room is None or self._moments.seeds == self._filled:
            return self._moments
        return self._moments.with_(self._room[self._moments.seeds : self._filled])
