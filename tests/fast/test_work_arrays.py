from collections import deque

import numpy as np
import pytest

import minicaps as mc
from minicaps.fast import work_arrays
from tests.helpers import close, randomized


@pytest.fixture(autouse=True)
def reuse_small_arrays_too(monkeypatch):
    monkeypatch.setattr(work_arrays, "_SMALLEST", 1)
    monkeypatch.setattr(work_arrays, "_free", deque(maxlen=50))


def test_memory_is_used_again_only_after_its_last_view_is_gone():
    def new():
        return work_arrays.work_array(np, (4, 5), np.dtype(np.float32))

    view = np.lib.stride_tricks.as_strided(new().T[:2])
    address, other = view.ctypes.data, new()
    assert not np.shares_memory(view, other)
    del view
    assert (len(work_arrays._free), new().ctypes.data) == (1, address)


def test_live_caches_and_results_survive_later_passes(rng):
    fast = mc.accelerated(plain := randomized(mc.Conv2D(2, 3, 3, method="fast"), rng))
    xs = rng.normal(size=(4, 2, 8, 8, 2))
    forwards = [fast.forward(x) for x in xs]
    backwards = [fast.backward(y, cache) for y, cache in forwards]
    for x, (y, _), (dx, grads) in zip(xs, forwards, backwards, strict=True):
        expected_dx, expected = plain.backward(*plain.forward(x))
        for actual, wanted in ((y, plain(x)), (dx, expected_dx), (grads["W"], expected["W"])):
            close(actual, wanted, 1e-9)
