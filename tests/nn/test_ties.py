"""A layer or an array that is used twice."""

import copy
import pickle
import warnings

import numpy as np
import pytest
from safetensors.numpy import load_file

import minicaps as mc
from tests.helpers import close, dense_model, rows, same_arrays, train


def tied(how):
    first, second = mc.Dense(5, 5, seed=2), mc.Dense(5, 5, seed=3)
    if how in ("array", "transpose"):
        second.params["W"] = first.params["W"].T if how == "transpose" else first.params["W"]
    second = {"layer": first, "nested": mc.Residual(first)}.get(how, second)
    return dense_model(first, mc.Sigmoid(), second)


def is_tied(model):
    first, second = model["1"].params["W"], next(iter(model["3"].params.values()))
    return bool(mc.array_module(first).may_share_memory(first, second))


HOW = pytest.mark.parametrize("how", ["layer", "nested", "array", "transpose"])


@pytest.mark.parametrize("how", ["array", "transpose"])
def test_the_gradients_add_and_the_array_is_updated_once(how):
    model, apart = tied(how), tied("")
    apart["3"].params["W"][...] = model["3"].params["W"]
    grads, parts = (m.loss_and_grads(*rows())[1] for m in (model, apart))
    assert set(grads) == set(model.params) == set(apart.params) - {"3.W"}
    close(grads["1.W"], parts["1.W"] + (parts["3.W"].T if how == "transpose" else parts["3.W"]))
    expected = model.params["1.W"] - 0.5 * grads["1.W"]
    mc.SGD(0.5).step(model.params, grads)
    close(model.params["1.W"], expected)


@HOW
def test_the_checker_agrees(how):
    report = mc.gradcheck(tied(how), *rows())
    assert report.ok
    assert [result.name for result in report.results if not result.layer] == list(tied(how).params)


def test_the_checker_sees_a_use_that_backward_forgets():
    class Twice(mc.Layer):
        def __init__(self):
            self.dense = mc.Dense(4, 4)

        def forward(self, x):
            h, first = self.dense.forward(x)
            y, second = self.dense.forward(h)
            return y, (first, second)

        def backward(self, dy, cache):
            dx, grads = self.dense.backward(self.dense.backward(dy, cache[1])[0], cache[0])
            return dx, {f"dense.{name}": grad for name, grad in grads.items()}

    assert [failure.name for failure in mc.gradcheck(Twice(), rows()[0]).failures] == ["dense.W", "dense.b"]


@HOW
def test_it_is_saved_once_and_comes_back_tied(how, tmp_path, device):
    model = tied(how).astype(np.float64).to(device)
    train(model, *rows())
    assert is_tied(model)
    mc.save(model, tmp_path / "model")
    assert set(load_file(tmp_path / "model")) == {f"params/{name}" for name in model.params}
    for loaded in (mc.load(tmp_path / "model"), mc.load(tmp_path / "model", into=tied(how))):
        same_arrays(loaded, model)
        assert is_tied(loaded)
        assert (loaded["3"] is loaded["1"]) == (how == "layer")
        close(loaded.predict_scores(rows()[0]), model.predict_scores(rows()[0]), 1e-12)


@HOW
def test_copies_stay_tied(how):
    for twin in (copy.deepcopy(tied(how)), pickle.loads(pickle.dumps(tied(how)))):
        assert is_tied(twin)
        same_arrays(twin, tied(how))


@pytest.mark.parametrize(("saved", "given", "message"), [
    ("array", "", "one array in the file, and two in the model"), ("", "array", "one array in the model, and differ"),
    ("array", "transpose", "one array in the model, and differ"),
])
def test_a_file_that_is_tied_otherwise_is_refused(saved, given, message, tmp_path):
    mc.save(tied(saved), tmp_path / "model")
    with pytest.raises(ValueError, match=message):
        mc.load(tmp_path / "model", into=tied(given))


def test_loading_into_one_part_keeps_the_tie(tmp_path):
    mc.save(mc.Dense(5, 5, seed=9), tmp_path / "part")
    mc.load(tmp_path / "part", into=(model := tied("transpose"))["1"])
    close(model["3"].params["W"], mc.Dense(5, 5, seed=9).params["W"].T, 0)


def test_a_tied_array_is_frozen_by_either_name():
    model = tied("transpose")
    train(model, *rows(), optimizer=mc.SGD(frozen=["3.W"]))
    close(model.params["1.W"], tied("").params["1.W"], 0)


def test_a_partly_shared_array_is_refused():
    model = tied("")
    model["3"].params["b"] = model["1"].params["W"][0]
    with pytest.raises(ValueError, match=r"1\.W' and '.*3\.b' share memory"):
        train(model, *rows())


@pytest.mark.parametrize("how", ["array", "transpose"])
@pytest.mark.parametrize("part", ["1", "3"])
def test_one_end_of_a_tie_is_not_cast_alone(how, part):
    for model in tied(how), copy.deepcopy(tied(how)):
        with pytest.raises(ValueError, match=f"'{part}' is tied to '[13].W'.*the whole network"):
            model[part].astype(np.float64)
        assert is_tied(model) and model[part].params["b"].dtype == np.float32
        assert model["0"].astype(np.float64) and is_tied(model.astype(np.float64))


def test_layers_of_no_common_network_may_part():
    one, other = mc.Sequential(mc.Dense(2, 2)), mc.Dense(2, 2)
    other.params["W"] = one.params["0.W"]
    assert (other.astype(np.float64).params["W"].dtype, one.params["0.W"].dtype) == (np.float64, np.float32)


def test_replacing_the_part_that_lent_its_array_is_said():
    model = mc.Transformer(9, 4, 8, 2, 1)
    with pytest.warns(UserWarning, match="'output.W' keeps the old 'embedding.W'"):
        model["embedding"] = mc.Embedding(9, 8)
    with warnings.catch_warnings(action="error"):
        mc.Transformer(9, 4, 8, 2, 1)["output"] = mc.Dense(8, 2)
