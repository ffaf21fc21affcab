"""One seed of the kernel experiment (Section 6): the generators, then the downstream fit."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..core import checks
from ..core.numerics import Values, cast, poison, working_dtype
from ..estimators.kernel_functions import Kernel, as_kernel
from ..estimators.kernel_ridge import Fit, blocked_error, coefficients
from ..sources.data import Data
from ..workflows import Workflow
from .kernel_learner import Generator, KernelLearner, check_pool, widest_fit


class Setting(eqx.Module):
    """What both stages need: the data, the kernel and the noise on real labels."""

    data: Data
    kernel: Kernel
    sigma: Values

    @classmethod
    def checked(cls, data: Any, kernel: Any, sigma: Any) -> "Setting":
        checks.instance("data", data, Data)
        return cls(data, as_kernel(kernel), checks.non_negative("sigma", sigma, (0,)))


class Teach(eqx.Module):
    """Generators 0 to the largest n, of which those in ``n`` are kept."""

    setting: Setting
    workflow: Workflow
    n: tuple[int, ...] = eqx.field(static=True)
    capacity: int = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(self, setting: Setting, workflow: Workflow, n: Any) -> None:
        checks.instance("chain", workflow, Workflow)
        self.setting, self.workflow = setting, workflow
        self.n = tuple(
            int(m) for m in checks.concrete("n", checks.generation("n", n, (0, 1))).ravel()
        )
        last = max(self.n)
        workflow.check(last, sampled=True)
        self.capacity = workflow.capacity(last) if last else 0
        check_pool("T0", self.capacity, setting.data)
        self.width = widest_fit(setting.data, setting.kernel, workflow, last, self.capacity)

    def __call__(self, key: PRNGKeyArray) -> Generator:
        data, kernel, sigma = self.setting.data, self.setting.kernel, self.setting.sigma
        learner = KernelLearner.of(data, kernel, sigma, self.capacity, self.width)
        generators = self.workflow.generators(key, learner, max(self.n))
        kept = jax.tree.map(lambda leaf: leaf[np.array(self.n)], generators)
        valid = self.workflow.valid() & checks.non_negative.holds(sigma)
        return Generator(kept.rows, poison(kept.c, valid), kept.true)


class Assess(eqx.Module):
    """The downstream stage: one design and one noise serve every teacher and every λ.

    Attributes:
        capacity: the rows that the design is padded to, so that nearby T share one program.
    """

    setting: Setting
    T: Values
    lam: Values
    real_fraction: Values
    capacity: int = eqx.field(static=True)

    def __call__(self, key: PRNGKeyArray, teachers: Generator) -> Float[Array, "n lam"]:
        data, kernel, sigma = self.setting.data, self.setting.kernel, self.setting.sigma
        learner = KernelLearner.of(data, kernel, sigma, self.capacity)
        rows, noise = jax.random.split(key)
        design = learner.draw(rows, self.T, self.real_fraction)
        labels = jax.lax.map(lambda teacher: learner.label(noise, design, teacher, sigma), teachers)
        X = data.X[design.X]
        c = coefficients(kernel, X, labels.T, self.lam, design.live)
        risk = blocked_error(Fit(kernel, X, c), data.X_test, data.y_test).T
        return poison(risk, checks.fraction.holds(self.real_fraction) & (design.T > 0))


def relabel(key: Any, data: Data, kernel: Any, chain: Workflow, *, sigma: Any, n: int) -> Fit:
    """Generator ``n`` ≥ 1 of the chain, equation (4). ``predict`` gives its noiseless labels.

    ``sigma`` is the noise on real labels, for workflows that use some.
    """
    dtype, setting = _setting(data, kernel, sigma)
    teach = cast(Teach(setting, chain, checks.integer("n", n)), dtype)
    generator = _call(teach, checks.random_key(key))
    c = poison(generator.c[0], generator.true[0] == 0)
    return Fit(setting.kernel, setting.data.X[generator.rows[0]], c)


def sample_risk(
    key: Any,
    data: Data,
    kernel: Any,
    chain: Workflow,
    *,
    sigma: Any,
    n: Any,
    T: int,
    lam: Any,
    real_fraction: Any = 0.0,
) -> Array:
    """One seed's mean squared error on the test rows, with the axes of ``n``, then of ``lam``.

    ``n``, ``T`` and the chain's ``T0`` set shapes, so they must be known. All else can be traced
    and differentiated. A fit that rounding would decide gives NaN.
    """
    dtype, setting = _setting(data, kernel, sigma)
    T = checks.integer("T", T)
    check_pool("T", T, data)
    lam = checks.penalty("lam", lam(T) if callable(lam) else lam)
    real_fraction = checks.fraction("real_fraction", real_fraction, (0,))
    teach = cast(Teach(setting, chain, n), dtype)
    assess = cast(Assess(setting, np.float64(T), lam.ravel(), real_fraction, T), dtype)
    upstream, downstream = jax.random.split(checks.random_key(key))
    return _call(assess, downstream, _call(teach, upstream)).reshape(np.shape(n) + lam.shape)


def _setting(data: Data, kernel: Any, sigma: Any) -> tuple[np.dtype, Setting]:
    setting = Setting.checked(data, kernel, sigma)
    dtype = working_dtype(data.X, data.y)
    return dtype, cast(setting, dtype)


@jax.jit
def _call(stage: Any, *inputs: Any) -> Any:
    return stage(*inputs)
