"""One seed as a pure function, whose draws do not depend on which of its inputs are traced."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..core import Features, Schedule, checks
from ..core.features import as_features
from ..core.numerics import Values, cast, is_traced, poison, working_dtype
from ..sources import Problem
from ..workflows import Accumulate, Chain, Workflow
from .choose import BUILT_IN
from .exact import least_squares
from .exact.designs import Source
from .exact.downstream import Downstream
from .exact.generators import Generators
from .exact.teachers import Explicit, Teachers, direction
from .exact.whitened import whiten
from .literal import RowLearner


def sample_risk(
    key: Any, problem: Problem, chain: Workflow, n: Any, T: Any, lam: Any, real_fraction: Any = 0.0
) -> Float[Array, "*n_and_lam"]:
    """The risk ‖ŵ - w0‖²_Σ of one draw of Section 3. ``jit``, ``vmap`` and ``grad`` apply.

    ``n`` must be known, and may be a list. ``lam`` may be an array or a ``Schedule``; all its
    values share one data set. The result has the axes of ``n``, then those of ``lam``.
    """
    checks.instance("problem", problem, Problem)
    n = chain_length(chain, n, (0, 1))
    T = checks.count("T", T, (0,))
    lam = checks.penalty("lam", lam(T) if isinstance(lam, Schedule) else lam)
    real_fraction = checks.fraction("real_fraction", real_fraction, (0,))
    last, d = int(n.max()), problem.d
    mixed = is_traced(real_fraction) or bool(real_fraction)
    source = Source("bartlett", _rows(T, d), mixed=mixed)
    shortcut, chain_source = False, Source("rows", 0)
    if type(chain) not in BUILT_IN or (isinstance(chain, Accumulate) and chain.subsample):
        chain_source = Source("rows", chain.capacity(last))
    elif isinstance(chain, BUILT_IN):
        mixed = least_squares.mixes_rows(chain)
        chain_source = Source("bartlett", _rows(chain.T0, d), mixed=is_traced(mixed) or bool(mixed))
        shortcut = least_squares.is_least_squares(chain, problem.rank)
    inputs = cast(
        (problem, chain, T, lam, real_fraction), working_dtype(problem.spectrum, problem.w0)
    )
    shortcut = shortcut if is_traced(shortcut) else bool(shortcut)
    settings = n.ravel().astype(np.int32), last, shortcut, chain_source, source
    return _sample(checks.random_key(key), *inputs, *settings).reshape(*n.shape, *lam.shape)


def relabel(
    key: Any, problem: Problem, chain: Workflow, n: int, features: Features | str = "gaussian"
) -> Float[Array, "n+1 d"]:
    """Equation (4) on real rows: the weights of generators 0 (which is w0) to ``n``."""
    checks.instance("problem", problem, Problem)
    n = int(chain_length(chain, n, (0,)))
    capacity = chain.capacity(n)
    problem, chain = cast((problem, chain), working_dtype(problem.spectrum, problem.w0))
    learner = RowLearner(problem, as_features(features), capacity)
    return _relabel(checks.random_key(key), learner, chain, n)


def chain_length(chain: Workflow, n: Any, ndim: tuple[int, ...]) -> np.ndarray:
    """Check that ``chain`` can be sampled for ``n`` generations, and return ``n`` as integers."""
    checks.instance("chain", chain, Workflow)
    n = checks.concrete("n", checks.generation("n", n, ndim)).astype(np.int64)
    chain.check(int(n.max()), sampled=True)
    return n


def _rows(T: Values, d: int) -> int:
    return d if is_traced(T) else int(min(T.max(), d))


def _valid(problem: Problem, chain: Workflow) -> Values:
    whole = checks.count.holds(chain.T0).all() if isinstance(chain, BUILT_IN) else True
    return problem.valid() & chain.valid() & whole


@eqx.filter_jit
def _relabel(key: PRNGKeyArray, learner: RowLearner, chain: Workflow, n: int) -> Array:
    with jax.default_matmul_precision("highest"):
        return poison(chain.generators(key, learner, n), _valid(learner.problem, chain))


@eqx.filter_jit
def _sample(
    key: PRNGKeyArray,
    problem: Problem,
    chain: Workflow,
    T: Array,
    lam: Array,
    real_fraction: Array,
    n: Array,
    last: int,
    shortcut: Values,
    chain_source: Source,
    source: Source,
) -> Array:
    world, lam = whiten(problem), lam.ravel()
    chain_key, direction_key, downstream_key = jax.random.split(key, 3)

    def generators(sampler: Any, problem: Problem | None = None) -> Any:
        return Generators(world, chain, n, last, sampler, chain_source, "qr", problem)(chain_key)

    def least_squares() -> Explicit:
        fresh_chain = isinstance(chain, Chain) and not chain.shared_design
        sampler = "mixed-least-squares" if fresh_chain else "least-squares"
        radius = generators(sampler if last else "none").radius
        return Explicit(radius[:, None] * direction(direction_key, world.d, world.d, world.rank))

    def stages() -> Teachers:
        return generators("reduced") if type(chain) in BUILT_IN else generators("custom", problem)

    if is_traced(shortcut) and last:
        teachers = jax.lax.cond(shortcut, least_squares, stages)
    else:
        teachers = least_squares() if not last or shortcut else stages()
    risk = Downstream(world, T, world.ridge(lam), real_fraction, source, "qr")(
        downstream_key, teachers
    )
    valid = _valid(problem, chain) & checks.count.holds(T) & checks.fraction.holds(real_fraction)
    return poison(risk, valid & checks.penalty.holds(lam))
