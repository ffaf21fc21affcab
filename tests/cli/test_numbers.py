import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer import BadParameter

from jaxcollapse.cli import numbers


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0, 1,5", [0, 1, 5]),
        ("1e6", [10**6]),
        ("2..4,1e1", [2, 3, 4, 10]),
        ("0,1e-4:1:5,inf", [0, 1e-4, 1e-3, 1e-2, 0.1, 1, np.inf]),
        ("log:100:1:3", [100, 10, 1]),
        ("lin:0:0.3:4", [0, 0.1, 0.2, 0.3]),
    ],
)
def test_values_are_exactly_what_a_user_would_type(text, expected):
    assert numbers.values(text) == expected


def test_only_a_range_of_counts_is_rounded():
    assert numbers.counts("1:100:5,2.5") == [1, 3, 10, 32, 100, 2.5]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1,",
        "x",
        "1,000",
        "0,01",
        "1:5",
        "0:1:5",
        "1:9:1",
        "1:inf:3",
        "0..1e9",
        "1e-999",
        "1e999",
    ],
)
def test_unclear_values_are_refused(text):
    with pytest.raises(BadParameter):
        numbers.values(text)


@given(st.integers(0, 2**64))
def test_whole_numbers_are_exact(value):
    assert numbers.whole(str(value)) == value
    with pytest.raises(BadParameter):
        numbers.whole(f"{value}.5")


@given(st.floats(1e-30, 1e30), st.floats(1e-30, 1e30), st.integers(2, 50))
def test_a_log_range_is_numpy_s(first, last, count):
    found = numbers.values(f"{first}:{last}:{count}")
    np.testing.assert_allclose(found, np.geomspace(first, last, count), 1e-11)
