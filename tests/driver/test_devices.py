"""Many devices, two processes on loopback, and kill -9."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import jaxcollapse as jc
from tests.driver.case import simulate

ENDLESS = 10**6  # far more seeds than get done before the kill


@pytest.fixture
def launch(tmp_path):
    started = []

    def launch(seeds, devices=1, processes=1):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        for process in range(processes):
            arguments = [tmp_path / "run.nc", seeds] + [port, process] * (processes > 1)
            command = [sys.executable, "-m", "tests.driver.worker", *map(str, arguments)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            root = Path(__file__).parents[2]
            started.append(subprocess.Popen(command, cwd=root, env=environment, **pipes))
        return started[-processes:]

    yield launch
    for process in started:
        process.kill()
        process.communicate()


def finish(processes, out, seeds, devices):
    want = simulate(seeds)["risk"].values
    for process in processes:
        printed, errors = process.communicate(timeout=240)
        assert process.returncode == 0, errors
        *_, count, _, _, total = printed.split()
        assert (int(count), float(total)) == (devices, pytest.approx(want.sum(), rel=1e-12))
    np.testing.assert_allclose(jc.load(out)["risk"], want, rtol=1e-12)


def kill_once_saved(process, out):
    deadline = time.monotonic() + 240
    while not out.exists():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.02)
    process.kill()
    process.wait()


def test_four_devices_are_killed_and_resume_with_the_numbers_of_one(launch, tmp_path):
    out = tmp_path / "run.nc"
    kill_once_saved(launch(ENDLESS, devices=4)[0], out)
    seeds = jc.load(out).attrs["seeds"] + 37
    assert seeds < ENDLESS
    finish(launch(seeds, devices=4), out, seeds, devices=4)


def test_two_processes_lose_one_and_resume_with_the_numbers_of_one(launch, tmp_path):
    out = tmp_path / "run.nc"
    first, second = launch(ENDLESS, processes=2)
    kill_once_saved(second, out)
    assert "a process of the run was lost" in first.communicate(timeout=240)[1]
    assert first.returncode != 0
    seeds = jc.load(out).attrs["seeds"] + 37
    finish(launch(seeds, processes=2), out, seeds, devices=2)


def test_one_process_refusing_stops_both(launch, tmp_path):
    (tmp_path / "run.nc").write_text("notes")
    for process in launch(16, processes=2):
        assert "is not a netCDF file" in process.communicate(timeout=240)[1]
