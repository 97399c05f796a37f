"""Integer inputs, and targets that are values."""

import numpy as np
import pytest

import minicaps as mc
from minicaps.nn.batches import admitted
from tests.helpers import close, dense_model, rows, train


class Lookup(mc.Layer):
    reads_indices = True

    def __init__(self):
        self.params = {"E": np.cos(np.arange(28, dtype=np.float32)).reshape(7, 4)}

    def forward(self, ids):
        return self.params["E"][ids], ids

    def backward(self, dy, ids):
        dE = np.zeros_like(self.params["E"])
        np.add.at(dE, ids, dy)
        return None, {"E": dE}


class Halved(mc.Layer):
    def forward(self, x):
        self.seen = x.dtype
        return x / 2, None

    def backward(self, dy, cache):
        return dy / 2, {}


def test_an_embedding_of_ones_own_trains_predicts_and_checks():
    ids = np.arange(21) % 7
    model = mc.Model(mc.Sequential(Lookup(), mc.Dense(4, 3, seed=0)), mc.CrossEntropy())
    assert mc.gradcheck(model, ids, ids % 3).ok
    train(model, ids, ids % 3, epochs=30, optimizer=mc.Adam(0.05), validation=(ids, ids % 3))
    close(model.predict(ids.tolist()), ids % 3)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, bool, np.float64])
def test_pixels_and_counts_become_the_models_floats(dtype):
    first = Halved()
    model = mc.Model(mc.Sequential(first, mc.Dense(4, 3)), mc.CrossEntropy())
    train(model, np.ones((4, 4), dtype), [0, 1, 2, 0])
    assert first.seen == np.float32


def test_a_layer_that_only_reads_indices_does_not_hold_up_the_check():
    class OneHot(mc.Layer):
        reads_indices = True

        def forward(self, ids):
            return np.eye(4)[ids], None

        def backward(self, dy, cache):
            return None, {}

    assert mc.gradcheck(mc.Model(mc.Sequential(OneHot(), mc.Dense(4, 2)), mc.CrossEntropy()), np.arange(2), [0, 1]).ok


@pytest.mark.parametrize(("layers", "ids", "error", "message"), [
    ((Lookup(), mc.Dense(5, 3)), [1], mc.ShapeError, r"Dense expected input of shape \(B, 5\)"),
    ((Lookup(), mc.Dense(4, 3)), [9], IndexError, "out of bounds"),
    ((type("Unfinished", (Lookup,), {"backward": mc.Layer.backward})(),), [1], NotImplementedError, "no backward"),
    ((type("Silent", (Lookup,), {"reads_indices": False})(),), [1], IndexError, "sets reads_indices = True"),
])
def test_a_faulty_model_on_indices_fails_with_its_true_cause(layers, ids, error, message):
    with pytest.raises(error, match=message):
        mc.Model(mc.Sequential(*layers), mc.CrossEntropy()).loss_and_grads(np.array(ids), [0])


@pytest.mark.parametrize("shape", [(12,), (12, 1), (12, 2)])
@pytest.mark.parametrize("whole", [False, True])
def test_regression_predicts_values(shape, whole, tmp_path):
    x = np.round(3 * rows()[0]) + 3 if whole else rows()[0]
    T = (x[:, :np.prod(shape[1:], dtype=int)] + x[:, 2:3]).reshape(shape).astype(int if whole else float)
    model = mc.Model(mc.Dense(4, T[0].size, seed=0), mc.SquaredError())
    history = train(model, x, T, epochs=300, batch_size=12, optimizer=mc.SGD(0.01, 0.95), validation=(x, T))
    assert set(history) == {"total", "seconds", "validation_loss"}
    mc.save(model, tmp_path / "model")
    for each in (model, mc.load(tmp_path / "model")):
        close(each.predict(x), T.squeeze(), 0.1)


def test_the_command_prints_a_regression_models_values(cli, tmp_path):
    model = mc.Model(mc.Dense(2, 1), mc.SquaredError())
    model.params["0.W"][:, 0] = 1, 10
    mc.save(model, "model")
    (tmp_path / "rows.csv").write_text("1,2\n0.5,-3\n")
    assert cli("predict", "model", "rows.csv")[1].splitlines() == ["rows.csv:1\t21", "rows.csv:2\t-29.5"]


def test_one_batch_keeps_its_floats_and_its_integers_take_the_models():
    model = mc.Model(mc.Sequential(Halved(), mc.Dense(4, 3)), mc.CrossEntropy())
    model[0].params["count"] = np.zeros(1, int)
    for given, seen in ((np.float64, np.float64), (int, np.float32)):
        assert admitted(model, np.full((2, 4), 2**24, given)).dtype == seen


def test_targets_on_a_gpu_are_not_looked_at(fake_gpu):
    model = dense_model(loss=mc.SquaredError()).to("cuda")
    x, T = (mc.to_device(np.ones((2, n)), "cuda") for n in (4, 3))
    fake_gpu.clear()
    model.loss_and_grads(x, T)
    assert fake_gpu == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("targets", [np.eye(3)[rows()[1]], 2 * np.eye(3)[rows()[1]] - 1], ids=["one-hot", "signs"])
def test_predict_goes_by_what_the_loss_says_and_not_by_what_it_has_seen(targets, tmp_path):
    x, model = rows()[0], dense_model(loss=mc.SquaredError())
    train(model, x, targets)
    close(model.predict(x), model.predict_scores(x), 0)
    model["loss"].classifies = True
    assert "validation_accuracy" in train(model, x, targets, validation=(x, targets))
    mc.save(model, tmp_path / "model")
    for each in model, mc.load(tmp_path / "model"):
        close(each.predict(x), model.predict_scores(x).argmax(axis=1), 0)
