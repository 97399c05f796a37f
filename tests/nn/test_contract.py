import subprocess
import sys

import numpy as np
import pytest

import minicaps as mc
from tests.helpers import close, tiny_capsnet


class Scale(mc.Layer):
    def __init__(self):
        self.params = {"a": np.array([0.5], np.float32)}

    def forward(self, x):
        return self.params["a"] * x, x

    def backward(self, dy, x):
        return self.params["a"] * dy, {"a": (dy * x).sum().reshape(1)}


def test_a_users_layer_needs_only_params_forward_and_backward(rng):
    model, x = mc.Model(Scale(), mc.SquaredError()), rng.standard_normal((20, 3))
    assert mc.gradcheck(model, x, 3 * x).ok
    mc.fit(model, x, 3 * x, epochs=50, optimizer=mc.SGD(0.1), progress=False)
    close(model.params["0.a"], [3], 1e-4)


def test_a_container_shows_its_childrens_own_arrays_read_only():
    inner = mc.Dense(2, 3)
    network = mc.Sequential(mc.Sequential(mc.ReLU(), inner), norm=mc.BatchNorm(3))
    assert list(network.params) == ["0.1.W", "0.1.b", "norm.gamma", "norm.beta"]
    assert list(network.state) == ["norm.mean", "norm.variance"]
    assert network.astype(np.float64).params["0.1.W"] is inner.params["W"]
    assert {a.dtype for a in (*network.params.values(), *network.state.values())} == {np.dtype(np.float64)}
    with pytest.raises(TypeError):
        network.params["0.1.W"] = np.zeros((2, 3))
    assert not network.eval()[0][1].training


def test_a_subclass_with_its_own_backward_is_not_bypassed_as_a_first_layer(rng):
    class Doubled(mc.Dense):
        def backward(self, dy, cache):
            return super().backward(2 * dy, cache)

    x = rng.standard_normal((4, 3))
    plain, doubled = (mc.Model(kind(3, 2, seed=0), mc.CrossEntropy()) for kind in (mc.Dense, Doubled))
    close(doubled.loss_and_grads(x, [0, 1, 1, 0])[1]["0.W"], 2 * plain.loss_and_grads(x, [0, 1, 1, 0])[1]["0.W"])


def test_unseeded_layers_differ_and_seeded_ones_repeat():
    assert not np.array_equal(mc.Dense(3, 3).params["W"], mc.Dense(3, 3).params["W"])
    close(mc.Dense(3, 3, seed=4).params["W"], mc.Dense(3, 3, seed=4).params["W"], 0)


def test_predict_runs_in_evaluation_mode_and_restores_each_flag(rng):
    model = mc.Model(mc.Sequential(mc.Dense(3, 9), mc.Dropout(), mc.BatchNorm(9).eval()), mc.CrossEntropy())
    x = rng.standard_normal((300, 3))
    close(model.predict_scores(x), model.predict_scores(x.tolist(), batch_size=7))
    assert [model[1].training, model[2].training] == [True, False]


@pytest.mark.parametrize(("action", "message"), [
    (lambda: mc.Sequential(mc.ReLU(), head=mc.Sequential(mc.Dense(5, 2)))(np.ones((3, 4))),
     r"layer 'head.0': Dense expected input of shape \(B, 5\), got \(3, 4\)"),
    (lambda: tiny_capsnet().predict(np.ones((2, 8, 8))),
     r"CapsNet expected input of shape \(B, 8, 8, 1\), got \(2, 8, 8\)"),
    (lambda: mc.Conv2D(1, 1, 5)(np.ones((1, 9, 4, 1))), "at least 5 on axis 2.*got 9×4"),
    (lambda: mc.Residual(mc.Dense(3, 1))(np.ones((2, 3))), r"Residual.*\(2, 3\), got \(2, 1\)"),
    (lambda: mc.SquaredError()(np.ones((3, 2)), np.ones(3)), r"targets of shape \(3, 2\), got \(3,\)"),
    (lambda: tiny_capsnet().loss_and_grads(np.ones((2, 8, 8, 1)), [1, 10]), "sample 1: .*from 0 to 9, got 10"),
    (lambda: mc.CrossEntropy()(np.ones((2, 3)), [-1, 0]), "sample 0: .*from 0 to 2, got -1"),
    (lambda: mc.CrossEntropy()(np.ones((2, 3)), [0, 0.5]), "sample 1: .*got 0.5"),
    (lambda: mc.CrossEntropy()(np.ones((2, 3)), [0, 1, 2]), r"labels of shape \(2,\), .* got \(3,\)"),
    (lambda: mc.CrossEntropy()(np.ones((1, 3)), ["cat"]), "labels from 0 to 2.*cat"),
    (lambda: tiny_capsnet().predict(np.where(np.arange(200)[:, None, None, None] == 150, np.nan, np.ones((8, 8, 1)))),
     "sample 150: expected finite input, got nan"),
    (lambda: tiny_capsnet().predict(np.ones((0, 8, 8, 1))), "at least one sample"),
    (lambda: mc.Conv2D(3, 4, 3, groups=2), "groups must divide"),
    (lambda: mc.Conv2D(3, 4, 3, stride=0), "stride must be a whole number of at least 1"),
    (lambda: mc.Conv2D(3, 4, 3, padding="full"), "padding must be one of"),
    (lambda: mc.RoutedCapsules((2, 2), (2, 2), 0), "iterations must be"),
    (lambda: mc.Reshape((-1, -1)), "may hold one -1"),
    (lambda: mc.Reshape((-1, 5))(np.ones((2, 12))), "a multiple of 5 values a sample"),
    (lambda: mc.CrossEntropy()(np.ones(3), [0, 1, 2]), r"input of shape \(B, classes\)"),
    (lambda: mc.Standardize(2).fit(np.ones((4, 3))), r"Standardize expected input of shape \(\.\.\., 2\)"),
    (lambda: mc.Concatenate()((np.ones((2, 3)), np.ones((4, 3)))), r"shape \(2, n\), got \(4, 3\)"),
    (lambda: mc.OrthogonalityLoss()((np.ones(2), np.ones((1, 2)))), r"features of shape \(B, n\), got \(2,\)"),
    (lambda: mc.OrthogonalCNN((4, 1), 2).loss_and_grads(np.ones((1, 5, 1)), [0]), r"OrthogonalCNN.*\(B, 4, 1\)"),
    (lambda: mc.MaxPool2D(3, padding=2), "at most half of the window"),
    (lambda: setattr(pool := mc.MaxPool1D(3), "padding", 2) or pool(np.ones((1, 4, 1))), "at most half of the window"),
    (lambda: tiny_capsnet().loss_and_grads(np.ones((0, 8, 8, 1)), []), "a batch of at least one sample"),
    (lambda: tiny_capsnet().predict((np.ones(2), np.ones(3))), r"as many in each input, got \[2, 3\]"),
    (lambda: mc.evaluate(mc.Model(mc.ReLU(), mc.SquaredError()), np.ones(2), [1, np.nan]), "sample 1: .*targets"),
    (lambda: mc.TwoDirectionalCNN("small", 2, head="average", dropout=1), "below 1"),
    (lambda: mc.Dropout(1), "below 1"),
    (lambda: mc.ReLU().to("gpu"), "'cpu' or 'cuda'"),
    (lambda: mc.SGD(frozen=["cnov.*"]).step({"conv.W": np.ones(2)}, {}), "'cnov.*' matches no parameter"),
    (lambda: mc.SGD().step({"W": np.ones((2, 2))}, {"W": np.ones(2)}), r"shape \(2, 2\) for 'W', got \(2,\)"),
])
def test_errors_name_their_cause(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_import_loads_nothing_heavy_and_changes_no_setting():
    code = (
        "import os, sys; before = dict(os.environ); import minicaps; assert os.environ == before;"
        "print(*{'sklearn', 'scipy', 'matplotlib', 'pandas', 'PIL', 'torch', 'cupy', 'pooch', 'tqdm'}"
        " & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""
