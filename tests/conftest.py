import os
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import minicaps as mc
from minicaps.backend import device_module
from minicaps.cli import main
from tests import stand_in

os.environ["MPLBACKEND"] = "agg"
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def fake_gpu(monkeypatch):
    """Makes "cuda" the stand-in, and gives its log of transfers and waits."""
    monkeypatch.setitem(sys.modules, "cupy", stand_in.cupy)
    stand_in.events.clear()
    return stand_in.events


@pytest.fixture(params=["numpy", "stand_in", "cupy"])
def device(request):
    """Runs a test on each backend."""
    if request.param == "numpy":
        return "cpu"
    if request.param == "stand_in":
        request.getfixturevalue("fake_gpu")
        return "cuda"
    try:
        device_module("cuda")
    except mc.DeviceError:
        pytest.skip("no GPU")
    return "cuda"


@pytest.fixture
def on(device):
    """Makes an array on the backend under test."""
    return lambda values, dtype=np.float64: mc.to_device(np.asarray(values, dtype), device)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def mnist_folder():
    folder = Path(os.environ.get("MINICAPS_TEST_DATA", "")) / "mnist"
    if not folder.is_dir():
        pytest.skip("MINICAPS_TEST_DATA names no folder with mnist/ in it")
    return folder


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a new folder, and gives (status, standard output, standard error)."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
