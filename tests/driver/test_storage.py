import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import jaxcollapse as jc
from jaxcollapse.driver.results import storage, tally
from tests.driver.case import simulate

VERSION_1 = Path(__file__).with_name("format_1.nc")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.nc"


def test_plain_xarray_opens_a_run_and_it_can_be_repeated(out):
    chain = jc.Blend([20, 30], 0.2, weight=0.4)
    result = simulate(chain=chain, T=[4, 10**12], key=2**64 - 1, out=out)
    assert xr.load_dataset(out).identical(result)
    assert jc.rerun(out, batch_size=4, theory=False).identical(result)
    assert [path.name for path in out.parent.iterdir()] == ["run.nc"]


def test_a_version_1_file_opens_whole_and_repeats():
    saved = jc.load(VERSION_1)
    assert saved.attrs["format_version"] == 1
    assert saved["risk"].shape == (8, 2, 2, 2)
    again = jc.rerun(saved, batch_size=4)
    xr.testing.assert_allclose(again, saved, rtol=1e-10)


@pytest.mark.parametrize("summary", [False, True])
def test_an_interrupted_run_resumes_and_extends(out, summary, monkeypatch):
    add = tally.Tally.add

    def interrupt(self, samples):
        if self.seeds == 12:
            raise KeyboardInterrupt
        add(self, samples)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tally.Tally, "add", interrupt)
        simulate(30, out=out, summary=summary)
    assert jc.load(out).attrs["seeds"] == 12
    for seeds in 30, 301:
        resumed = simulate(seeds, out=out, summary=summary)
        xr.testing.assert_allclose(resumed, simulate(seeds, summary=summary), rtol=1e-13, atol=0)
        assert jc.load(out).identical(resumed)


def test_asking_for_fewer_seeds_loses_none(out):
    full = simulate(30, out=out)
    assert simulate(10, out=out)["risk"].equals(full["risk"][:10])
    assert jc.load(out).identical(full)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"key": 6}, "key"),
        ({"lam": [1e-3, 0.2]}, "lam"),
        ({"chain": jc.Chain(21, 0.2)}, "chain"),
        ({"problem": jc.Problem(np.ones(8), np.ones(8), 0.3)}, "w0"),
        ({"summary": True}, "summary"),
    ],
)
def test_a_different_run_is_not_overwritten_unasked(out, change, named):
    first = simulate(out=out)
    with pytest.raises(FileExistsError, match=f"other {named}"):
        simulate(out=out, **change)
    assert jc.load(out).identical(first)
    assert simulate(out=out, overwrite=True, **change).identical(jc.load(out))


def test_seeds_from_other_code_are_not_mixed_in(out):
    result = simulate()
    jc.save(result.assign(risk=1.01 * result["risk"]), out)
    with pytest.raises(FileExistsError, match="the code has changed"):
        simulate(30, out=out)


def test_other_files_and_unwritable_paths_are_refused(out):
    out.write_text("notes")
    for write in lambda: simulate(out=out), lambda: jc.save(simulate(), out):
        with pytest.raises(FileExistsError):
            write()
    assert out.read_text() == "notes"
    for path in out.parent, out.parent / "missing" / "run.nc":
        with pytest.raises(OSError, match="cannot write"):
            simulate(out=path)
    with storage.claim(out), pytest.raises(FileExistsError, match="another run"):
        simulate(out=out, overwrite=True)


def test_a_failed_write_leaves_the_old_file(out, monkeypatch):
    def full_disk(self, path, **options):
        path.write_bytes(b"half")
        raise OSError("no space left")

    first = simulate(out=out)
    monkeypatch.setattr(xr.Dataset, "to_netcdf", full_disk)
    with pytest.raises(OSError, match="no space"):
        simulate(30, out=out)
    assert jc.load(out).identical(first)


def test_a_later_format_asks_for_an_upgrade(out):
    jc.save(simulate().assign_attrs(format_version=99), out)
    with pytest.raises(ValueError, match="upgrade"):
        jc.load(out)


@pytest.mark.parametrize("lam", [[1e-3, 0.1], jc.Schedule([0.5, 1])])
def test_csv_is_tidy_and_exact(tmp_path, lam):
    result, path = simulate(lam=lam), tmp_path / "run.csv"
    jc.to_csv(result, path)
    table = np.genfromtxt(path, delimiter=",", names=True)
    np.testing.assert_array_equal(table["risk_mean"], result["risk_mean"].values.ravel())
    np.testing.assert_array_equal(table["lam"], np.tile(result["ridge"].values.ravel(), 2))
    assert ("ell" in table.dtype.names) == isinstance(lam, jc.Schedule)
    jc.to_csv(result.isel(T=1, lam=0), path, samples=True, overwrite=True)
    table = np.genfromtxt(path, delimiter=",", names=True)
    assert table.dtype.names[:4] == ("seed", "n", "T", "lam")
    np.testing.assert_array_equal(table["risk"], result["risk"].values[:, :, 1, 0].ravel())


@pytest.mark.skipif(sys.platform != "linux", reason="needs a folder that even root cannot write")
def test_a_folder_that_takes_no_files_is_not_blamed_on_another_run():
    with pytest.raises(OSError, match="cannot write") as refusal, storage.claim("/proc/run.nc"):
        pass
    assert "another run" not in str(refusal.value)
