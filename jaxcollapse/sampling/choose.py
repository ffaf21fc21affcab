"""Pick the cheapest exact sampler, and the fastest route that is accurate, for known values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..core import Features, Gaussian, Rademacher
from ..linalg import conditioning
from ..sources import Problem
from ..workflows import Accumulate, Blend, Chain, Workflow
from .exact import least_squares
from .exact.bidiagonal import ISOTROPIC_ROUTES
from .exact.designs import Source
from .exact.downstream import Downstream
from .exact.generators import Generators, Sampler
from .exact.whitened import Whitened, whiten

ROUTES = ("auto", "bidiagonal", "doubling", "tridiagonal", "iterative", "cholesky", "qr")
BUILT_IN = (Chain, Blend, Accumulate)  # by exact type: a subclass may have steps of its own
FEW_SIGNS = 80  # more ±1 rows than this are dependent with a chance under 1e-15
LARGE_D = 2048  # from here on, wasted arithmetic costs more than another compiled program
LARGEST_LITERAL = 2 * 10**9  # rows are counted in 32 bits


@dataclass(frozen=True)
class Planner:
    """Builds the two halves of a seed.

    Attributes:
        platform: ``cpu``, or an accelerator's name.
        route: ``auto``, or the downstream route to use whatever the platform.
        few_seeds: too few to fill an accelerator, which then needs parallelism within each.
    """

    problem: Problem
    literal: bool = False
    features: Features = Gaussian()  # noqa: RUF009 - it is immutable
    average: bool = False
    dtype: Any = np.float64
    platform: str = "cpu"
    route: str = "auto"
    few_seeds: bool = False

    def __post_init__(self) -> None:
        world, room = self.world, float(np.finfo(self.dtype).max) ** 0.8  # 6e30 in float32
        sizes = [world.scale, world.spectrum[-1], world.signal @ world.signal, world.sigma**2]
        if not all(1 / room < size < room for size in sizes if size):
            raise ValueError(
                f"precision {np.dtype(self.dtype).name} cannot hold this problem: the spectrum's "
                f"top and range, the signal and σ² must lie within a factor {room:.0e} of 1"
            )

    @cached_property
    def world(self) -> Whitened:
        return whiten(self.problem)

    @cached_property
    def isotropic(self) -> bool:
        """Whether the bidiagonal model holds: to rounding, as a rotated identity is not exact."""
        return not self.literal and self.world.spectrum[-1] >= 1 - 1e-13

    def spherical(self, workflow: Workflow) -> bool:
        """Whether the generators are least-squares fits that need no design."""
        if self.literal or type(workflow) not in BUILT_IN:
            return False
        assert isinstance(workflow, BUILT_IN)
        return bool(least_squares.is_least_squares(workflow, self.world.d))

    def generators(self, workflow: Workflow, n: np.ndarray, planar: bool) -> Generators:
        """The generators at generations ``n``; ``planar`` if the downstream route is isotropic."""
        last, d = int(n.max()), self.world.d
        shared = dict(world=self.world, workflow=workflow, n=n.astype(np.int32), last=last)

        def made(sampler: Sampler, source: Source, **more: Any) -> Generators:
            return Generators(**shared, sampler=sampler, source=source, planar=planar, **more)  # type: ignore[arg-type]

        if last == 0:
            return made("none", Source("bartlett", 0))
        if type(workflow) not in BUILT_IN:
            source = Source("rows", workflow.capacity(last), self.features)
            return made("custom", source, problem=self.problem)
        assert isinstance(workflow, BUILT_IN)
        mixed = bool(least_squares.mixes_rows(workflow))
        if self.spherical(workflow):
            sampler: Sampler = "mixed-least-squares" if mixed else "least-squares"
            return made(sampler, Source("bartlett", 0), average=self.average)
        sizes, lams = workflow.over("T0", last), workflow.over("lam0", last) / self.world.scale
        memoryless = not (workflow.shared_design or isinstance(workflow, Accumulate))
        if planar and memoryless and not mixed:
            source = Source("bartlett", _padded(sizes.max(), d, 64))
            return made("isotropic", source, route=self._isotropic_route())
        source = self._source("T0", sizes, workflow.over("real_fraction", last) if mixed else 0.0)
        if isinstance(workflow, Accumulate) and not workflow.shared_design:
            if workflow.subsample:
                few = self._few_signs(np.minimum(sizes, workflow.subsample))
                source = Source("rows", int(sizes.max()), self.features, singular=few)
            sizes = np.minimum(sizes.cumsum(), workflow.subsample or np.inf)
        stages = set(zip(sizes, lams, strict=True))
        safe = all(self._fits(conditioning.scaled, *stage) for stage in stages)
        route = "cholesky" if safe and not source.singular and self.route != "qr" else "qr"
        if route == "cholesky" and all(self._mild(*stage) for stage in stages):
            route = "unrefined-cholesky"
        return made("reduced", source, route=route)

    def downstream(
        self, T: np.ndarray, lam: np.ndarray, real_fraction: float, solves: int = 2
    ) -> list[Downstream]:
        """One stage for each T, with its row of ``lam``. Most share their compiled program.

        ``solves`` is the number of right-hand sides for each λ.
        """
        d, stages = self.world.d, []
        bidiagonal = self.isotropic and not real_fraction
        if self.route in ISOTROPIC_ROUTES and not bidiagonal:
            raise ValueError(
                f"route {self.route!r} needs an isotropic problem, method='auto' and no real rows"
            )
        for size, lams in zip(T, lam / self.world.scale, strict=True):
            spectral = self._fits(conditioning.plain, size, lams.min())
            if bidiagonal and self.route in ("auto", *ISOTROPIC_ROUTES):
                source = Source("bartlett", _padded(T.max(), d, 512))
                route, spectral = self._isotropic_route(), False
            else:
                alike = T[(d > T) == (size < d)]
                source = self._source("T", alike if size < d else size[None], real_fraction)
                # A second program pays for its compilation only at a large d.
                iterate = _iterating_pays(d, size if d >= 1000 else alike.min(), solves * len(lams))
                route = self._dense_route(size, lams, source, iterate)
            numbers = np.asarray(size, float), lams, np.asarray(real_fraction, float)
            averaged = self.average, self.average and spectral and not source.singular
            stages.append(Downstream(self.world, *numbers, source, route, *averaged))
        return stages

    def _isotropic_route(self) -> str:
        if self.route in ISOTROPIC_ROUTES:
            return self.route
        return "doubling" if self.platform != "cpu" and self.few_seeds else "bidiagonal"

    def _dense_route(self, T: float, lams: np.ndarray, source: Source, iterate: bool) -> str:
        tall, regular = self.world.d <= T, not source.singular
        accurate = {
            "tridiagonal": regular and self._fits(conditioning.plain, T, lams.min()),
            "iterative": regular and tall and conditioning.white(T, self.world.d) < 40,
            "cholesky": regular and self._fits(conditioning.scaled, T, lams.min()),
            "qr": True,
        }
        if self.route != "auto":
            if not accurate[self.route]:
                raise ValueError(f"route {self.route!r} is not accurate at T = {T:g} for these lam")
            wanted = [self.route]
        elif len(lams) < 4:  # about where one reduction beats a factor per λ
            wanted = ["cholesky", "qr"]
        else:
            wanted = ["iterative"] * iterate + ["tridiagonal"] * (self.platform == "cpu")
            wanted += ["iterative", "cholesky", "qr"]
        route = next(route for route in wanted if accurate[route])
        if route in ("tridiagonal", "cholesky") and self._mild(T, lams.min()):
            return f"unrefined-{route}"
        return "dual-tridiagonal" if route == "tridiagonal" and not tall else route

    def _source(self, name: str, sizes: np.ndarray, real_fraction: Any) -> Source:
        d, mixed = self.world.d, bool(np.any(real_fraction))
        rows = _padded(sizes.max(), d, 32)
        if not self.literal:
            return Source("bartlett", rows, mixed=mixed)
        if sizes.max() > LARGEST_LITERAL:
            raise ValueError(f"{name} must be at most {LARGEST_LITERAL:,} with method='literal'")
        real = np.round(real_fraction * sizes)
        parts = np.unique(np.concatenate([real, sizes - real]) if mixed else sizes)
        if self._few_signs(parts[parts > 0]):
            rows = _padded(sizes.max(), np.inf, 32)
            return Source("rows", rows, self.features, singular=True)
        limit = conditioning.LIMIT[np.dtype(self.dtype)]
        gram = parts[0] >= d and conditioning.white(parts[0], d) <= limit
        block = 4096 if self.platform != "cpu" and sizes.min() > 16384 else 128 if d > 32 else 32
        return Source("gram" if gram else "qr", rows, self.features, block, mixed)

    def _few_signs(self, sizes: np.ndarray) -> bool:
        return isinstance(self.features, Rademacher) and bool(sizes.min() <= FEW_SIGNS)

    def _mild(self, T: float, lam: float) -> bool:
        """Whether T ≪ d and a dual solve is accurate as it is: its error goes as the square."""
        wide = max(8 * T, LARGE_D) <= self.world.d
        return wide and self._fits(lambda *stage: conditioning.plain(*stage) ** 2, T, lam)

    def _fits(self, bound: Any, T: float, lam: float) -> bool:
        return bool(bound(self.world.spectrum, T, lam) <= conditioning.LIMIT[np.dtype(self.dtype)])


def _iterating_pays(d: int, T: float, columns: int) -> bool:
    """Whether iterating beats a tridiagonal reduction on a CPU; the constants are measured."""
    steps = 2 * np.log(1e14) / np.log(max(T / d, 1.1))
    return bool(steps * columns < 0.75 * d + 4.6 * columns)


def _padded(T: float, d: float, least: int) -> int:
    """Rows for a design of size T, rounded up so that nearby sizes share one program."""
    step = max(least, 1 << (int(T) - 1).bit_length()) // (16 if LARGE_D <= d < np.inf else 1)
    return int(min(d, max(least, -(-T // step) * step)))
