import numpy as np
import pytest

from jaxcollapse.datasets import load


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def rows():
    """A table's examples as ``load`` reads them, in their first order, with the target last."""

    def rows(source, target, **options):
        data = load(source, target, scaling="none", center=False, held_out=1, **options)
        held = np.random.default_rng(0).permutation(len(data.y) + 1)[0]
        return np.insert(np.c_[data.X, data.y], held, np.c_[data.X_test, data.y_test], 0).tolist()

    return rows
