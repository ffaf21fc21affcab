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


@pytest.mark.slow
@pytest.mark.parametrize("task", ["predict --lam 0.01", "optimize --lam 0,0.01 --plot best.png"])
def test_the_command_withholds_what_is_beyond_reach(command, task):
    X = np.random.default_rng(0).normal(size=(100, 2))
    np.save("data.npy", np.c_[X, np.sin(X[:, 0]) + X[:, 1] ** 2])
    line = f"kernel --data data.npy --target -1 --lam0 0 --sigma 1 --n 0,1 --task {task}"
    clean, relabelled = command.rows(line)
    assert clean["risk"] > 0
    assert not isinstance(relabelled["risk"], float)
    assert "try a larger lam0" in command(f"{line} --overwrite").stderr
