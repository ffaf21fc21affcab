import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcollapse.datasets import load, read_array
from jaxcollapse.datasets.table import read_table

CLEAN = "age,dose,response\n31,1200.5,0.5\n45,2300,-1.25\n27,150,3\n"
VALUES = [[31, 1200.5, 0.5], [45, 2300, -1.25], [27, 150, 3]]


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title": "Trial 7, spring; final\n\n" + CLEAN,
    "padded title": "Trial 7,,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "upper case": CLEAN.upper(),
    "numpy header": "# " + CLEAN,
    "index": pd.DataFrame(VALUES, columns=["age", "dose", "response"]).to_csv(),
    "no last newline": CLEAN.strip(),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(write, text):
    for target in "response", -1, "2":
        table = read_table(write(text), target)
        assert (table.values.tolist(), table.target) == (VALUES, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("2300", ""), "line 3, column 'dose' has a missing value"),
        (CLEAN.replace("1200.5", "NA"), "line 2, column 'dose' has a missing value"),
        (CLEAN.replace("150", "high"), "line 4, column 'dose' holds the text 'high'"),
        (CLEAN.replace("150", "inf"), "not a plain finite number"),
        (CLEAN[:-5], "line 4 has 2 values.*truncated"),
        (CLEAN + '3,"4', "truncated"),
        (CLEAN.replace("2300", "2,300"), "line 3 has 4 values"),
        ("a;response\n1,200;3\n4,500;6\n", "decimals or thousands"),
        ("a;response\n1.200;3,5\n4;6\n", "has a comma, but '1.200'"),
        (CLEAN.replace("response", "outcome"), "the columns are 'age', 'dose', 'outcome'"),
        (CLEAN.replace("age", "response"), "appears 2 times"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("age,dose,response\n", "no numbers"),
        ("", "no numbers"),
    ],
)
def test_a_faulty_table_gets_its_cause(write, text, cause):
    with pytest.raises(ValueError, match=f"table.csv: .*{cause}"):
        load(write(text), "response")


def test_text_columns_can_be_dropped(write):
    path = write('id,x,ok,y\n"Smith, J",1,TRUE,2\nLee 2,3,false,4\n')
    with pytest.raises(ValueError, match="column 'id' holds the text"):
        load(path, "y")
    assert read_table(path, "y", drop=["ID"]).values.tolist() == [[1, 1, 2], [3, 0, 4]]


@pytest.mark.parametrize("header", ["400,410,y", "0,1,y"])
def test_numbers_as_column_names_are_no_data(write, header):
    assert read_table(write(f"{header}\n5,6,7\n8,9,1\n"), "y").values.tolist() == [
        [5, 6, 7],
        [8, 9, 1],
    ]


@pytest.mark.parametrize(
    "text",
    [
        "2\n0.5\n0.25\n",
        "2,0.5,0.25",
        "2;0,5;0,25",
        "2 0.5 0.25",
        "eigenvalue\n2\n0.5\n\n0.25\n",
        'Spectrum of run 3, 2024\n""\neigenvalue\n2\n0.5\n0.25\n',
        "My spectrum\n2,0.5,0.25\n",
        "a,b,c\n2,0.5,0.25\n",
        "# 3 values\n2e0\n5e-1\n2.5E-01\n",
        pd.Series([2, 0.5, 0.25]).to_csv(),
    ],
)
def test_a_vector_is_one_row_or_one_column(write, text):
    assert read_array(write(text)).tolist() == [2, 0.5, 0.25]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2,5\n0,5\n0,25\n", "decimal marks"),
        ("2.o\n0.5\n0.25\n", "line 1.*'2.o'"),
        ("NA\n0.5\n0.25\n", "line 1.*missing"),
        ("2,,0.25\n", "missing"),
        (pd.Series([2, np.nan, 0.25], name="s").to_csv(index=False), "line 3.*missing"),
        (pd.Series([2, 0.5]).to_csv(index=False), "column numbers or data"),
    ],
)
def test_no_value_of_a_vector_is_lost_or_gained_silently(write, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_array(write(text), ndim=1)


@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(2, 130), st.integers(2, 5)),
    separator=st.sampled_from(",;\t "),
    header=st.booleans(),
)
def test_matrices_survive_numpy_to_the_last_bit(tmp_path_factory, seed, shape, separator, header):
    path = tmp_path_factory.getbasetemp() / "matrix.txt"
    matrix = np.random.default_rng(seed).standard_cauchy(shape)
    names = separator.join("abcde"[: shape[1]]) if header else ""
    np.savetxt(path, matrix, delimiter=separator, header=names)
    np.testing.assert_array_equal(read_array(path), matrix)
