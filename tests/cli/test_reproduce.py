import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxcollapse as jc
from jaxcollapse.figures import fig1

FILES = {"fig1.png", "fig1.pdf", "fig1-lam.nc", "fig1-lam.csv", "fig1-T.nc", "fig1-T.csv"}


def test_figure_1_is_saved_with_its_data_and_can_be_made_again(command, monkeypatch):
    printed = command("reproduce fig1 --out new/folder").stdout
    os.chdir("new/folder")
    assert set(os.listdir()) == FILES
    assert Path("fig1.pdf").read_bytes().startswith(b"%PDF")
    assert "lam_star" in printed
    results = {panel: jc.load(f"fig1-{panel}.nc") for panel in ("lam", "T")}
    assert results["T"]["T"][[0, -1]].values.tolist() == [1, 10**6]
    assert results["lam"]["lam_star"].sel(n=0) == pytest.approx(0.1**2 * 300 / 1000)
    for panel in results:
        table = pd.read_csv(f"fig1-{panel}.csv").query("T >= 1000")
        allowed = 0.01 * table["theory"] + 4 * table["risk_stderr"]
        np.testing.assert_array_less(abs(table["risk_mean"] - table["theory"]), allowed)

    monkeypatch.setattr(fig1, "compute", lambda **_: results)
    before = Path("fig1.png").read_bytes()
    assert command("reproduce fig1 --out .").stdout == printed
    assert Path("fig1.png").read_bytes() == before

    monkeypatch.setattr(fig1, "compute", pytest.fail)
    assert "--overwrite" in command.refusal("reproduce fig1 --out . --seeds 3")
    Path("fig1-T.csv").write_text("my notes")
    assert "fig1-T.csv already exists" in command.refusal("reproduce fig1 --out .")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fig9", "fig1"),
        ("fig1 --seeds 0", "seeds"),
        ("fig1 --out file", "cannot make the folder"),
        ("fig1 fig3 --mnist none", "train-images"),
    ],
)
def test_mistakes_come_before_any_work(command, monkeypatch, words, message):
    monkeypatch.setattr(fig1, "compute", pytest.fail)
    Path("file").touch()
    assert message in command.refusal(f"reproduce {words}")
