"""A data set as a source of rows."""

import dataclasses
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..core import Design, Estimator, Model, Source, checks
from ..core.checks import Numbers
from ..core.frozen import freeze, once
from ..core.numerics import Values, is_traced, poison, working_dtype
from ..core.scoring import mean_loss
from ..core.subsets import distinct_places
from .data import Data


class DataSource(Source):
    """Each design is drawn from the pool without replacement, and holds its rows' places in ``X``.

    Attributes:
        X, y: the pool or, if each seed draws its own split, all the rows.
        held_out: the test rows and their targets; None if each seed draws its own.
        order: that seed's pool, then its test rows, as places in ``X``.
        pool: the number of rows in the pool.
        centred: take the mean of each seed's pool from the target.
        reserved: how many rows, at the end of each seed's pool, are kept for validation.
    """

    X: Values
    y: Values
    label_noise: Values
    held_out: tuple[Values, Values] | None
    pool: int = eqx.field(static=True)
    centred: bool = eqx.field(static=True)
    order: Int[Array, " rows"] | None = None
    reserved: int = eqx.field(static=True, default=0)

    @classmethod
    def of(cls, data: Data, sigma: Numbers, resplit: bool = True, **fields: Any) -> Self:
        """``sigma`` is the noise that a stage adds to true labels; ``fields`` are a subclass's."""
        sigma, pool = checks.non_negative("sigma", sigma, (0,)), len(data.X)
        if not (resplit and data.resplit):
            return cls(data.X, data.y, sigma, (data.X_test, data.y_test), pool, False, **fields)
        X, y = _joined(data.X, data.X_test), _joined(data.y, data.y_test)
        return cls(X, y, sigma, None, pool, data.centred, **fields)

    @property
    def sigma(self) -> Values:
        return self.label_noise

    @property
    def dtype(self) -> np.dtype:
        """The type that a pure function computes in."""
        return working_dtype(self.X, self.y)

    @property
    def test_shape(self) -> tuple[int, int]:
        """The rows and columns that a risk is measured on."""
        rows = len(self.y) - self.pool if self.held_out is None else len(self.held_out[1])
        return rows, self.X.shape[1]

    def for_seed(self, key: PRNGKeyArray) -> "DataSource":
        if self.held_out is not None and not self.reserved:
            return self
        order = distinct_places(key, jnp.int32(len(self.y)), len(self.y))
        y = self.y - self.y[order[: self.pool]].mean() if self.centred else self.y
        return dataclasses.replace(self, y=y, order=order)

    def require_rows(self, name: str, rows: int) -> None:
        if rows > (left := max(self.pool - self.reserved, 0)):
            beside = f" beside the k = {self.reserved:,} for validation" if self.reserved else ""
            raise ValueError(
                f"{name} is {int(rows):,}, but the pool has only {left:,} training rows{beside}, "
                "which are drawn without replacement"
            )

    def draw(self, key: PRNGKeyArray, T: Array, real_fraction: Values, rows: int) -> Design:
        places = distinct_places(key, jnp.int32(self.pool - self.reserved), rows)
        places = places if self.order is None else self.order[places]
        return Design.of(places, poison(T, checks.index.holds(T) & (rows >= T)), real_fraction)

    def unseen(self, key: PRNGKeyArray, rows: int) -> Design:
        assert self.order is not None and rows <= self.reserved
        places = self.order[self.pool - rows : self.pool][::-1]
        return Design.of(places, jnp.asarray(rows, self.sigma.dtype), 1.0)

    def noise(self, key: PRNGKeyArray, design: Design) -> Float[Array, " rows"]:
        return jax.random.normal(key, design.live.shape, design.T.dtype)

    def targets(self, design: Design) -> Float[Array, " rows"]:
        return self.y[design.X]

    def features(self, design: Design) -> Float[Array, "rows features"]:
        return self.X[design.X]

    def risk(self, key: PRNGKeyArray, estimator: Estimator, path: Model) -> Float[Array, "m lam"]:
        predict = partial(estimator.predict_path, path)
        score = partial(mean_loss, self.loss, whole=estimator.on_host)
        if self.held_out is not None:
            return score(predict, *self.held_out)
        assert self.order is not None
        places = self.order[self.pool :]
        return score(lambda some: predict(self.X[some]), places, self.y[places])

    def constant_risk(self) -> float:
        """The risk of always predicting the pool's mean, averaged over the splits."""
        y = np.asarray(self.y, np.float64)
        if self.held_out is None:
            return float(y.var(ddof=1) * (1 + 1 / self.pool))
        return float(np.mean((self.held_out[1] - y.mean()) ** 2))

    def valid(self) -> Values:
        return checks.non_negative.holds(self.sigma)


def _joined(pool: Values, held_out: Values) -> Values:
    if is_traced(pool, held_out):
        return jnp.concatenate([pool, held_out])
    return once([pool, held_out], "joined", lambda: freeze(np.concatenate([pool, held_out])))
