import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file

import minicaps as mc
from minicaps.checking.nested import leaves
from minicaps.cli.built_in import built_in_cases
from minicaps.files import read_tensors
from minicaps.nn.layer import plain_of
from tests.helpers import close, dense_model, randomized, same_arrays, tiny_capsnet


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("name", built_in_cases())
def test_every_layer_comes_back_whole(name, path, rng):
    layer, x, *target = built_in_cases()[name]()
    target = target if isinstance(layer, mc.Loss) else []
    randomized(layer, rng).forward(x, *target)  # moves running means and generators
    mc.save(layer, path)
    loaded, layer = mc.load(path), plain_of(layer)
    assert repr(loaded) == repr(layer)
    for actual, expected in zip(leaves(loaded(x, *target)), leaves(layer(x, *target)), strict=True):
        close(actual, expected, 0)


def test_settings_survive_into_a_new_process(path, rng):
    model = randomized(tiny_capsnet(iterations=2, leaky=True, hidden_capsules=[(3, 4)]), rng)
    mc.save(model, path)
    code = "import sys, numpy, minicaps; print(minicaps.load(sys.argv[1])(numpy.ones((1, 8, 8, 1))).tolist())"
    output = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True).stdout
    close(json.loads(output), model(np.ones((1, 8, 8, 1))), 1e-12)


def test_changes_after_construction_and_metadata_are_saved(path, device):
    model = tiny_capsnet().to(device).eval()
    model["routing"].iterations, model.children["activation"], model.metadata["classes"] = 5, mc.Sigmoid(), ["é", "猫"]
    mc.save(model, path)
    loaded = mc.load(path)
    assert (loaded["routing"].iterations, type(loaded["activation"])) == (5, mc.Sigmoid)
    assert (loaded.metadata, loaded.training) == ({"classes": ["é", "猫"]}, False)


def test_a_transposed_parameter_is_saved_by_value(path, rng):
    layer = mc.Dense(2, 3)
    layer.params["W"] = rng.random((3, 2)).T
    mc.save(layer, path)
    close(mc.load(path).params["W"], layer.params["W"], 0)


def test_a_users_layer_loads_into_a_model(path):
    class Dense(mc.Dense):
        pass

    model = mc.Sequential(Dense(2, 3))
    mc.save(model, path)
    with pytest.raises(ValueError, match=r"Dense, which is not part of minicaps.*into="):
        mc.load(path)
    close(mc.load(path, into=mc.Sequential(Dense(2, 3))).params["0.W"], model.params["0.W"], 0)
    with pytest.raises(ValueError, match=r"0\.W' the model has \(2, 4\) and the file \(2, 3\)"):
        mc.load(path, into=mc.Sequential(Dense(2, 4)))


def rewrite(path, **changes):
    arrays, metadata = read_tensors(path)
    save_file(arrays, path, metadata | changes)


@pytest.mark.parametrize(("spoil", "message"), [
    (lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut off"),
    (lambda path: path.write_bytes(b""), "cut off"),
    (lambda path: save_file({"w": np.ones(2)}, path), "minicaps did not save it"),
    (lambda path: rewrite(path, format_version="2"), "format version 2.*newer minicaps"),
    (lambda path: rewrite(path, record="{"), "damaged"),
    (lambda path: rewrite(path, record="[]"), "damaged"),
    (lambda path: rewrite(path, record='{"model": {"layer": "Popen"}}'), "Popen, which this version"),
])
def test_a_bad_file_gets_a_clear_error(spoil, message, path):
    mc.save(mc.Dense(2, 3), path)
    spoil(path)
    with pytest.raises(ValueError, match=message):
        mc.load(path)


def test_a_full_disk_keeps_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    mc.save(mc.Dense(2, 3), path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        mc.save(mc.Dense(4, 5), path)
    assert (mc.load(path).inputs, list(path.parent.iterdir())) == (2, [path])


def test_two_saves_at_once_both_succeed_and_one_is_whole(path, monkeypatch):
    both_have_written, layers = threading.Barrier(2, timeout=30), [mc.Dense(n, n) for n in (9, 2)]
    monkeypatch.setattr(os, "fsync", lambda _: both_have_written.wait())
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(mc.save, layers, [path, path]))
    loaded = mc.load(path)
    same_arrays(loaded, layers[loaded.inputs == 2])
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_saving_keeps_the_permissions_and_writes_through_a_link(path):
    (link := path.with_name("latest")).symlink_to(path.name)
    mc.save(mc.Dense(2, 3), link)
    path.chmod(0o640)
    mc.save(mc.Dense(4, 5), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, mc.load(path).inputs) == (True, 0o640, 4)


@pytest.mark.skipif(getattr(os, "geteuid", lambda: 1)(), reason="only root can give a file away")
def test_saving_keeps_the_owner_and_the_group(path):
    mc.save(mc.Dense(2, 3), path)
    os.chown(path, 1234, 1235)
    mc.save(mc.Dense(4, 5), path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 1235)


class Power(mc.Layer):
    def __init__(self, n=2, function=np.abs, spread=1):
        self.n, self.function, self.spread = n, function, spread

    def forward(self, x):
        return self.function(x) ** self.n, None


class Scaled(mc.Layer):
    """Its arguments have the names that minicaps uses for a start and for dropout."""

    def __init__(self, gain=1, p=1):
        self.gain, self.p = gain, p

    def forward(self, x):
        return self.gain * x**self.p, None


class Logged(mc.ReLU):
    def backward(self, dy, cache):
        return super().backward(dy, cache)


@pytest.mark.parametrize(("saved", "given", "message"), [
    (dense_model(mc.ReLU()), dense_model(mc.Sigmoid()), "for '1' the model has Sigmoid and the file ReLU"),
    (dense_model(mc.LeakyReLU(0.1)), dense_model(mc.LeakyReLU(0.2)), "slope = 0.2 and the file slope = 0.1"),
    (mc.Conv2D(1, 1, 3), mc.Conv2D(1, 1, 3, padding=(0, 1)), r"padding = \[0, 1\]"),
    (tiny_capsnet(), tiny_capsnet(iterations=1), "for 'routing' the model has iterations = 1"),
    (mc.Sequential(mc.Dense(2, 2)), mc.Sequential(mc.Dense(2, 2), mc.ReLU()), "ReLU and the file nothing"),
    (mc.Sequential(a=mc.ReLU(), b=mc.Softmax()), mc.Sequential(b=mc.Softmax(), a=mc.ReLU()), "the order"),
    (mc.Sequential(mc.ReLU()), mc.Parallel(mc.ReLU()), "Parallel and the file Sequential"),
    (dense_model(Power()), dense_model(Power(3)), "n = 3 and the file n = 2"),
    (dense_model(Power()), dense_model(Power(function=np.tanh)), "function = 'tanh'"),
    (Scaled(), Scaled(gain=2), "gain = 2"), (Scaled(), Scaled(p=2), "p = 2"),
    (dense_model(Power()), dense_model(Power(spread=2)), "spread = 2 and the file spread = 1"),
    (dense_model(Power()), dense_model(Logged()), "Logged and the file Power"),
    (mc.TableModel(4, dense_model(mc.ReLU())), mc.TableModel(4, dense_model(mc.Identity())), "for 'model.1'"),
])
def test_another_network_of_the_same_shapes_is_refused_untouched(saved, given, message, path, rng):
    mc.save(randomized(saved, rng), path)
    with pytest.raises(ValueError, match=message):
        mc.load(path, into=given)
    assert all(array.dtype == np.float32 for array in given.params.values())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("saved", "given"), [
    (dense_model(mc.ReLU()), dense_model(Logged())),
    (dense_model(), mc.Sequential(mc.Dense(4, 5), mc.Dense(5, 3))),
    (dense_model(Power(2)), dense_model(Power(2.0))),
    (mc.Conv2D(1, 1, 3), mc.Conv2D(1, 1, 3, padding="valid", method="plain")),
    (mc.TwoDirectional((2, 2), (2, 2)), mc.KroneckerTwoDirectional((2, 2), (2, 2), start="average")),
    (mc.OrthogonalCNN((4, 1), 2), mc.OrthogonalCNN((4, 1), 2, opposed=False, seed=1)),
])
def test_the_same_function_in_other_words_is_filled(saved, given, path, rng):
    mc.save(randomized(saved, rng), path)
    same_arrays(mc.load(path, into=given), saved)


@pytest.mark.parametrize(("saved", "given", "message"), [
    (dense_model(mc.Dropout(0.5)), dense_model(mc.Dropout(0.1)), "p = 0.1 and the file p = 0.5"),
    (dense_model(), dense_model(loss=mc.SquaredError()), "SquaredError and the file CrossEntropy"),
    (mc.OrthogonalCNN((4, 1), 2), mc.OrthogonalCNN((4, 1), 2, psi=1), "psi = 1.0"),
    (mc.Sequential(mc.Dense(2, 2)), mc.Sequential(mc.Dense(2, 2), mc.Dropout()), "Dropout and the file nothing"),
])
def test_a_difference_only_in_training_gets_a_warning(saved, given, message, path, rng):
    mc.save(randomized(saved, rng), path)
    with pytest.warns(UserWarning, match=message):
        same_arrays(mc.load(path, into=given), saved)
