import numpy as np
import pytest

import jaxcollapse as jc

pytestmark = pytest.mark.usefixtures("quick_compiler")

LINE = "simulate --d 6 --sigma 0.3 --T0 12 --sigma0 0.4 --n 0,2 --T 14 --lam 1e-3,0.03,0.2,1"
LINE += " --seeds 1500 --no-theory"
JOB = jc.Problem.isotropic(6, 0.3), jc.Chain(12, 0.4), [0, 2], 14, [1e-3, 0.03, 0.2, 1], 1500


def test_select_prints_saves_and_draws_the_choice(command):
    rows = command.rows(f"{LINE} --select 2,20 --out a.nc --plot a.png")
    regret = jc.simulate(*JOB, select=jc.Validation([2, 20]), theory=False)["regret"]
    assert [(row["k"], row["n"]) for row in rows] == [(2, 0), (2, 2), (20, 0), (20, 2)]
    np.testing.assert_allclose([row["regret"] for row in rows], regret.T.values.ravel())
    assert command.rows("export a.nc") == rows
    assert "on k real rows" in command(f"{LINE} --select 2,20 --out a.nc --plot a.png").stdout


@pytest.mark.slow
def test_tune_within_keeps_its_answer(command):
    line = f"{LINE} --tune-within 0.1 --most-rows 100 --out a.nc"
    rows = command.rows(line)
    found = jc.rows_to_tune(*JOB, within=0.1, most=100, theory=False)["rows_needed"]
    assert [row["rows_needed"] for row in rows] == found.values.ravel().tolist()
    assert command.rows(line) == command.rows("export a.nc") == rows


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--select cv", "--select takes loo"),
        ("--select 0", "--select takes loo"),
        ("--select loo --tune-within 0.1", "--select does not go"),
        ("--most-rows 5", "needs --tune-within"),
        ("--tune-within 0", "--tune-within must be positive"),
        ("--select loo --estimator network", "no closed form for the estimator Network"),
    ],
)
def test_refusals(command, flags, message):
    assert message in " ".join(command.refusal(f"{LINE} {flags}").split())
