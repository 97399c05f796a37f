import gzip
import struct

import numpy as np
import pytest

import minicaps as mc
from minicaps.data import named
from minicaps.data.downloads import Source, fetch
from tests.helpers import checksums, close, idx_bytes, write_idx_folder


def test_a_download_tries_each_mirror_and_is_then_cached(server, tmp_path, monkeypatch):
    good = write_idx_folder(tmp_path / "served" / "good")
    write_idx_folder(tmp_path / "served" / "wrong", side=7)
    mirrors = tuple(f"{server}/{name}/" for name in ("gone", "wrong", "good"))
    monkeypatch.setattr(named, "FASHION_MNIST", Source(mirrors, checksums(good)))
    assert mc.load_dataset("fashion-mnist").x_train.shape == (30, 9, 9, 1)
    (tmp_path / "served").rename(tmp_path / "offline")
    assert mc.load_dataset("Fashion_MNIST").classes[1] == "Trouser"


def test_a_wrong_download_is_not_cached_and_the_message_says_what_to_do(server, tmp_path):
    write_idx_folder(tmp_path / "served")
    with pytest.raises(OSError, match=r"wrong checksum.*Put train-images.* in .*cache.mnist by hand"):
        fetch("mnist", Source((f"{server}/",), named.MNIST.files))
    assert list((tmp_path / "cache" / "mnist").iterdir()) == []


def test_real_mnist_matches_our_checksums(server, mnist_folder, tmp_path, monkeypatch):
    (tmp_path / "served").symlink_to(mnist_folder.parent.resolve())
    monkeypatch.setenv("MINICAPS_MIRROR", server)
    data = mc.load_dataset("mnist")
    assert (data.x_train.shape, data.x_test.shape, data.x_train.dtype) == ((60000, 28, 28, 1), (10000, 28, 28, 1), "f4")
    assert data.labels_test[:5].tolist() == [7, 2, 1, 0, 4]
    close(data.x_train.mean(), 0.1307, 1e-4)


@pytest.mark.parametrize("rename", [
    lambda name: name.removesuffix(".gz"), lambda name: name, str.upper,
    lambda name: name.replace("-idx", ".idx").replace("t10k", "test"),
])
def test_idx_files_as_people_have_them(rename, tmp_path):
    expected = mc.load_dataset(write_idx_folder(tmp_path / "clean"))
    (tmp_path / "._train-images-idx3-ubyte").write_text("a resource fork")
    for path in (tmp_path / "clean").iterdir():
        (tmp_path / rename(path.name)).write_bytes(gzip.decompress(path.read_bytes()))
    for actual, wanted in zip(mc.load_dataset(tmp_path)[:4], expected[:4], strict=True):
        close(actual, wanted, 0)


@pytest.mark.parametrize(("content", "message"), [
    (b"<html>Not found</html>", "not an IDX file"), (b"", "not an IDX file"),
    (gzip.compress(idx_bytes(np.ones(30)))[:-9], "cut off"),
    (struct.pack(">HBBI", 0, 8, 1, 2**32 - 1) + b"abc", "claims.*4,294,967,295 bytes, but it holds 3"),
    (idx_bytes(np.ones(29)), "a label for each of 30 images"), (None, "no file like train-labels-idx1-ubyte"),
])
def test_a_bad_idx_folder_is_explained(content, message, tmp_path):
    labels = write_idx_folder(tmp_path) / "train-labels-idx1-ubyte.gz"
    labels.unlink() if content is None else labels.write_bytes(content)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        mc.load_dataset(tmp_path)


@pytest.mark.parametrize(("name", "train", "test"), [("digits", (1438, 8, 8, 1), 359), ("wine", (125, 13), 53)])
def test_bundled_data(name, train, test):
    data = mc.load_dataset(name)
    assert (data.x_train.shape, len(data.x_test), len(set(data.labels_test))) == (train, test, len(data.classes))


def test_a_split_is_stratified_disjoint_and_seeded():
    labels = np.repeat([0, 1, 2, 3], [50, 30, 20, 1])
    kept, held_out = mc.split_indices(labels, 10, seed=1)
    assert np.bincount(labels[held_out]).tolist() == [5, 3, 2]
    assert sorted([*kept, *held_out]) == list(range(101))
    assert (
        held_out.tolist()
        == mc.split_indices(labels, 10, seed=1)[1].tolist()
        != mc.split_indices(labels, 10)[1].tolist()
    )


def test_each_image_gets_its_own_shift_and_nothing_wraps_around(rng):
    images = np.zeros((500, 7, 9, 2), np.float32)
    images[:, 3, 4, 0] = images[:, 0, 0, 1] = 1
    shifted = mc.RandomShift(2)(images, rng)
    assert {(i - 3, j - 4) for _, i, j in np.argwhere(shifted[..., 0])} == {
        (i, j) for i in range(-2, 3) for j in range(-2, 3)
    }
    assert np.argwhere(shifted[..., 1])[:, 1:].max() == 2
    close(mc.RandomShift(0)(images, rng), images, 0)
