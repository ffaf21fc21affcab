"""By default no column's unit or origin matters."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import StandardScaler

from jaxcollapse.datasets import from_arrays, load

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "normal": RNG.normal(size=30),
        "gaps": np.where(RNG.random(30) < 0.3, np.nan, RNG.normal(size=30)),
        "count": RNG.integers(3, size=30),
        "day": np.arange(30),
        "constant": 0.1,
        "constant with gaps": np.where(np.arange(30) % 4, 0.1, np.nan),
        "once": np.arange(30) == 7,
        "known once": np.where(np.arange(30) == 7, 2.0, np.nan),
        "y": RNG.normal(size=30),
    }
)
pytestmark = pytest.mark.filterwarnings("ignore:Filled")


def assert_same_but_for_the_unit(one, other, unit, tolerance):
    for name, factor in ("X", 1), ("X_test", 1), ("y", unit), ("y_test", unit):
        np.testing.assert_allclose(
            getattr(other, name) / factor, getattr(one, name), atol=tolerance
        )
    assert one.notes == other.notes


@given(seed=st.integers(0, 999), own_split=st.booleans())
def test_units_and_origins_change_nothing(seed, own_split):
    def prepared(table):
        if not own_split:
            return load(table, "y", key=seed)
        X = table.drop(columns="y")
        return from_arrays(X[10:], table.y[10:], X[:10], table.y[:10])

    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.uniform(-200, 200, TABLE.shape[1])
    changed = (TABLE.astype(float) + rng.normal(0, 1e4, TABLE.shape[1])) * units
    assert_same_but_for_the_unit(prepared(TABLE), prepared(changed), units[-1], 1e-9)


@pytest.mark.parametrize(
    ("dtype", "origin", "unit"),
    [
        (np.int64, 1_400_000_000, 86_400),
        (np.int64, 1_400_000_000 * 10**9, 86_400 * 10**9),
        (np.float64, 1e15, 1),
        (np.float32, 2**23, 1),
        (np.uint8, 100, 5),
    ],
)
def test_times_and_narrow_types_lose_nothing(dtype, origin, unit):
    steps = np.random.default_rng(1).integers(30, size=(500, 3))
    changed = (origin + unit * steps).astype(dtype)
    one, other = (from_arrays(table[:, 1:], table[:, 0]) for table in (steps, changed))
    assert_same_but_for_the_unit(one, other, unit, 1e-5 if dtype == np.float32 else 1e-12)


def test_a_files_units_change_nothing(write):
    changed = TABLE.assign(day=1.4e9 + 86_400 * TABLE.day, gaps=TABLE.gaps / 1e6, y=TABLE.y + 1000)
    one, other = (load(write(table.to_csv(index=False)), "y") for table in (TABLE, changed))
    assert_same_but_for_the_unit(one, other, 1, 1e-12)


def test_the_defaults_are_scikit_learns_scaler_and_a_centred_target():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    data = from_arrays(X[:300], y[:300], X[300:], y[300:])
    expected = StandardScaler().fit(X[:300]).transform(X)
    np.testing.assert_allclose(np.r_[data.X, data.X_test], expected, atol=1e-12)
    np.testing.assert_allclose(np.r_[data.y, data.y_test], y - y[:300].mean(), atol=1e-12)
    assert (data.centred, data.resplit, from_arrays(X, y).resplit) == (True, False, True)


def test_data_can_be_left_untouched():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    data = from_arrays(X[:300], y[:300], X[300:], y[300:], scaling="none", center=False)
    np.testing.assert_array_equal(np.r_[data.X, data.X_test], X)
    np.testing.assert_array_equal(np.r_[data.y, data.y_test], y)
    assert (data.centred, data.notes) == (False, ())


def test_no_feature_depends_on_a_target():
    other = TABLE.assign(y=RNG.normal(size=30))
    np.testing.assert_array_equal(load(TABLE, "y").X, load(other, "y").X)
