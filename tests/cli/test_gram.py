import numpy as np
import pytest

import jaxcollapse as jc
from tests.kernels.test_gram import CHAIN, RUN, K, y


def test_a_table_can_be_a_gram_matrix(command):
    np.savetxt("gram.csv", np.c_[K, y], delimiter=",")
    line = (
        "kernel --kernel precomputed --data gram.csv --target -1 --split-key 3 --T0 16 "
        "--sigma0 0.2 --lam0 0.01 --sigma 0.3 --n 0,1 --T 20 --lam 0.01,0.1 --seeds 2"
    )
    expected = jc.kernels.simulate(*jc.datasets.from_gram(K, y, key=3), CHAIN, **RUN)
    simulated = [row["risk_mean"] for row in command.rows(line)]
    assert simulated == pytest.approx(expected["risk_mean"].values.ravel())
    predicted = [row["risk"] for row in command.rows(f"{line} --task predict")]
    assert predicted == pytest.approx(expected["theory"].values.ravel(), rel=1e-3)
    assert "--scaling does not apply" in command.refusal(f"{line} --scaling columns")
