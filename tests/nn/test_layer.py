import copy
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import minicaps as mc
from tests.helpers import close, dense_model, images, rows, same_arrays, tiny_capsnet, train


class Named(mc.Sequential):
    """It has its parts under second names, and one more layer as an attribute."""

    def __init__(self):
        super().__init__(first=mc.Dense(2, 2), last=mc.ReLU())
        self.params = {"a": np.ones(1)}
        self.first, self.tail, self.spare = self["first"], self["last"], mc.Sigmoid()


def test_a_part_and_its_second_names_are_replaced_together():
    network, layers = Named(), [mc.Identity() for _ in range(4)]
    network["last"] = layers[0]
    assert (network.tail, list(network.children)) == (layers[0], ["first", "last", "spare"])
    network.tail, network.first = layers[1:3]
    network["spare"] = layers[3]
    assert list(network.children.values()) == [network.first, network.tail, network.spare] == [layers[2], *layers[1::2]]


def test_a_second_name_stays_while_its_layer_is_still_a_part():
    network = Named()
    network.children["again"] = old = network.first
    network["again"] = mc.Identity()
    assert network.first is old
    network["last"] = old
    with pytest.warns(UserWarning, match="no longer tied"):
        network["first"] = mc.Softmax()
    assert (type(network.first), network.tail) == (mc.Softmax, old)


def test_writes_to_the_gathered_dictionaries_reach_the_layer():
    network, extra = Named(), mc.ReLU()
    params, children = network.params, network.children
    params["b"], children["extra"] = np.zeros(1), extra
    params |= {"a": np.zeros(2)}
    params["first.W"] -= 1
    for seen in (params, network.params):
        assert (sorted(seen), seen["a"].shape) == (["a", "b", "first.W", "first.b"], (2,))
    assert children["extra"] is network["extra"] is extra
    del params["b"]
    assert "b" not in {*params, *network.params}
    with pytest.raises(TypeError, match="only shown here"):
        del params["first.W"]


def test_a_cast_leaves_whole_numbers_and_keeps_an_attribute_that_is_a_parameter():
    layer = Named()
    layer.a, layer.state["count"], W = layer.params["a"], np.zeros(1, int), layer.params["first.W"]
    layer.astype(np.float32)
    assert (layer.a is layer.params["a"], layer.params["first.W"] is W) == (True, True)
    assert (layer.a.dtype, layer.state["count"].dtype) == (np.float32, int)
    with pytest.raises(ValueError, match="must be floating-point"):
        layer.astype(int)


def test_separate_pieces_of_one_buffer_are_not_tied():
    network, buffer = mc.Sequential(mc.Dense(2, 2), mc.Dense(2, 2)), np.zeros((2, 2, 2), np.float32)
    network[0].params["W"], network[1].params["W"] = buffer
    assert len(network.astype(np.float64).params) == 4


def test_a_tie_may_reorder_three_axes(rng):
    first, second = mc.Conv1D(2, 2, 2, seed=0), mc.Conv1D(2, 2, 2, seed=1)
    second.params["W"] = first.params["W"].transpose(1, 2, 0)
    assert mc.gradcheck(mc.Sequential(first, second), rng.random((2, 4, 2))).ok


def test_a_models_backward_gives_zeros_only_for_what_forward_does_not_use():
    model = tiny_capsnet()
    y, cache = model.forward(images()[0])
    grads = model.backward(y, cache)[1]
    assert {name: bool(grad.any()) for name, grad in grads.items()} == {n: "decoder" not in n for n in model.params}


def test_a_model_that_writes_one_end_of_its_loss_is_still_held_to_its_parts():
    class Half(mc.OrthogonalCNN):
        def loss_backward(self, cache):
            return super().loss_backward(cache)

    class Both(Half):
        def loss_forward(self, x, labels):
            return super().loss_forward(x, labels)

    half, both = (kind((8, 8, 1), 3) for kind in (Half, Both))
    half.children["after"] = both.children["after"] = mc.Identity()
    assert both.loss_and_grads(*images())[1]
    with pytest.raises(ValueError, match="the part 'after'"):
        half.loss_and_grads(*images())


@pytest.mark.parametrize("frozen", [(), ("0.*",), ("*",)])
def test_a_layer_with_no_parameters_is_frozen_with_the_layer_around_it(frozen):
    class Counter(mc.Identity):
        def forward(self, x):
            self.state["count"] += self.training
            return x, None

    model = mc.Model(mc.Sequential(dense_model(Counter()), mc.Dense(3, 3)), mc.CrossEntropy())
    model["0.1"].state["count"] = np.zeros(1)
    train(model, *rows(), optimizer=mc.SGD(frozen=frozen))
    assert model.state["0.1.count"] == (0 if frozen else 3)


@pytest.mark.parametrize(("layer", "shape"), [
    (mc.RoutedCapsules((3, 2), (2, 2), method="plain"), (1, 1, 2)), (mc.RoutedCapsules((3, 2), (2, 2)), (1, 2, 3)),
    (mc.TwoDirectional((3, 2), (2, 2)), (3, 2)), (mc.ChannelwiseTwoDirectional((3, 2), (2, 2)), (1, 3, 2)),
    (mc.BatchNorm(3), (8, 1)), (mc.BatchNorm(3), (1, 3)), (mc.Standardize(3), (4, 1)), (mc.Mask(), (2, 3)),
    (mc.Conv2D(2, 2, 1), (1, 3, 3, 1)), (mc.MaxPool2D(1), (1, 3, 3)), (mc.GlobalAveragePool(), (2, 3)),
    (mc.Concatenate(), (2, 3)), (mc.Reshape((2, 2)), (2, 3)),
])
def test_a_wrong_shape_is_refused_by_name(layer, shape):
    with pytest.raises(mc.ShapeError, match=f"^{type(layer).__name__} .*expected"):
        layer(np.ones(shape))


def test_layers_are_found_two_collections_deep_and_data_may_hold_itself():
    layer, data = type("Own", (mc.Layer,), {})(), []
    data.append(data)
    layer.grid, layer.data = [[mc.ReLU()], {"a": mc.ReLU()}], data
    assert list(layer.children) == ["grid.0.0", "grid.1.a"]


def test_a_models_backward_does_not_hide_a_forgotten_gradient():
    model = dense_model(type("Forgetful", (mc.Identity,), {})())
    model[1].params["a"] = np.ones(1)
    assert "1.a" not in model.backward(*model.forward(rows()[0]))[1]


def test_a_child_is_a_layer_with_no_dot_in_its_name():
    with pytest.raises(ValueError, match="cannot hold a dot"):
        mc.Sequential(**{"a.b": mc.ReLU()})
    with pytest.raises(TypeError, match="child '0' must be a Layer instance"):
        mc.Sequential(mc.ReLU)


def test_a_layer_with_its_own_params_is_gathered_and_copied():
    layer = type("Own", (mc.Layer,), {"params": property(lambda self: {"w": self.w})})()
    layer.w = np.ones(2)
    close(copy.deepcopy(mc.Sequential(layer)).params["0.w"], [1, 1])


@pytest.mark.parametrize("prepared", [lambda model: model, mc.accelerated], ids=["plain", "accelerated"])
def test_predicting_changes_nothing_so_another_thread_may_use_the_model_meanwhile(prepared, tmp_path):
    class Watching(mc.Identity):
        def forward(self, x):
            with ThreadPoolExecutor(1) as other:
                seen.append((self.training, other.submit(lambda: model[1].training).result()))
            return x, None

    seen, model, (x, labels) = [], prepared(dense_model(mc.BatchNorm(5), mc.Dropout(), Watching())), rows()
    before = copy.deepcopy(model)
    model.predict(x), mc.evaluate(model, x, labels)
    assert seen == [(False, True)] * 2
    same_arrays(model, before)
    assert model[2].rng.random() == before[2].rng.random()


@pytest.mark.parametrize(("holding", "name"), [(lambda a: deque([a]), "0"), (lambda a: SimpleNamespace(a=a), "a")])
def test_other_collections_hold_parts_too(holding, name):
    layer, new = type("Own", (mc.Layer,), {})(), mc.Dense(2, 2, bias=False)
    layer.parts = holding(mc.Dense(2, 2))
    layer[f"parts.{name}"] = new
    assert (list(layer.params), layer.parts) == ([f"parts.{name}.W"], holding(new))


def test_a_mode_that_forward_sets_holds_for_that_prediction_alone():
    class Sampling(mc.Dropout):
        def forward(self, x):
            self.train()
            return super().forward(x)

    model, (x, _) = dense_model(Sampling(0.5, seed=0)).eval(), rows()
    assert not np.allclose(model.predict_scores(x), model.predict_scores(x))
    assert not model[1].training


@pytest.mark.parametrize("training", [False, True])
def test_a_new_part_takes_the_networks_mode(training):
    model = dense_model(mc.ReLU()).train(training)
    model[1] = mc.Dropout().train(not training)
    assert model[1].training is training


def test_a_subclass_with_its_own_init_answers_for_its_attributes():
    class Maxout(mc.Dense):
        def __init__(self):
            super().__init__(2, 6)
            self.outputs = 3

    assert Maxout().outputs == 3
    with pytest.raises(AttributeError, match="fixed"):
        type("Heir", (mc.Dense,), {})(2, 6).outputs = 3


def test_class_names_go_only_when_the_count_is_known_to_differ():
    model, own = dense_model(), type("Own", (mc.Layer,), {})()
    model.metadata["classes"], own.params = list("abc"), {"W": np.ones(3)}
    for last in mc.BatchNorm(3), own:
        model[-2] = mc.Sequential(mc.Dense(5, 3), last)
        assert model.metadata == {"classes": list("abc")}
    model[-2] = mc.Sequential(mc.Dense(5, 4), mc.BatchNorm(4))
    with pytest.warns(UserWarning, match="has 4 outputs now"):
        assert model.metadata == {}
