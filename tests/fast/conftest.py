import pytest

from minicaps.fast import blocks, pieces, swapping, threads


@pytest.fixture
def in_small_pieces(monkeypatch):
    """Tiny networks take the paths of large ones, on three threads."""
    monkeypatch.setattr(blocks, "_CACHE_BYTES", 500)
    monkeypatch.setattr(pieces, "_TINY_STEP", 0)
    monkeypatch.setattr(pieces, "_SMALL_STEP", 0)
    monkeypatch.setattr(pieces, "_LARGE_PIECE", 1)
    monkeypatch.setattr(threads, "count", lambda: 3)
    monkeypatch.setattr("os.cpu_count", lambda: 4)


@pytest.fixture(params=["batch", "layers"])
def each_way(request, in_small_pieces, monkeypatch):
    """Pieces of the batch through the whole network, and then each layer sharing out its own work."""
    if request.param == "layers":
        monkeypatch.setattr(pieces, "_HEAVY", -1)
    else:
        cut = pieces._Plan.pieces
        monkeypatch.setattr(pieces._Plan, "pieces", lambda plan, x, weights: cut(plan, x, 1))


@pytest.fixture
def untold():
    """As in a new process, no warning of an edited pass has been given."""
    swapping._told.clear()
