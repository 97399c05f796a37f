"""A step of an accelerated network gives what the plain network gives."""

import copy
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minicaps as mc
from minicaps.fast import pieces, threads
from minicaps.fast.base import Liberties
from minicaps.fast.swapping import Swapper
from tests.helpers import close, randomized, same_arrays, tiny_capsnet

B = 13


def classifier(*layers, width):
    return mc.Model(mc.Sequential(*layers, mc.Flatten(), mc.Dense(width, 3)), mc.CrossEntropy())


def residual():
    body = mc.Sequential(mc.Conv2D(4, 4, 3, padding=1, method="fast"), mc.BatchNorm(4), mc.ReLU())
    stem = mc.Standardize(1), mc.Conv2D(1, 4, 3, 2, 1), mc.BatchNorm(4), mc.ReLU(), mc.MaxPool2D(3, 1, 1)
    return classifier(*stem, mc.Residual(body), mc.ReLU(), mc.Residual(mc.ReLU()), width=64)


def shared():
    dropout, dense = mc.Dropout(0.3, seed=1), mc.Dense(7, 7)
    layers = mc.Flatten(), mc.Dense(64, 7), dropout, dense, mc.Tanh(), dropout, dense, mc.Sigmoid(), mc.ReLU()
    return classifier(*layers, mc.Softmax(), width=7)


def others():
    layers = mc.Conv2D(1, 4, 3), mc.LeakyReLU(), mc.LocalResponseNorm(3), mc.AveragePool2D(2), mc.Squash()
    return classifier(*layers, mc.Reshape((9, 4)), mc.Conv1D(4, 4, 2, groups=2), mc.MaxPool1D(2), mc.GELU(), width=16)


NETWORKS = {
    "cnn": lambda: classifier(mc.Conv2D(1, 3, 3), mc.ReLU(), mc.MaxPool2D(2), mc.Conv2D(3, 2, 2), mc.ReLU(), width=8),
    "residual": residual, "shared": shared, "others": others,
    "across the batch": lambda: classifier(mc.Conv2D(1, 1, 3), mc.Softmax(axis=0), width=36),
    "capsnet": lambda: tiny_capsnet(classes=3, method="fast"),
    "dl4j": lambda: mc.DL4JCapsNet((8, 8, 1), 3, maps=4, kernel=3, primary_types=2, primary_kernel=3),
    "orthogonal": lambda: mc.OrthogonalCNN((8, 8, 1), 3, pool=2, form="cosine"),
    "two-directional": lambda: mc.TwoDirectionalCNN("small", 3, width=64),
    "table": lambda: mc.TableModel(64, mc.TwoDirectionalCNN("small", 3, width=64)),
    "transformer": lambda: mc.Transformer(3, 6, 8, 2, 2),
    "recurrent": lambda: mc.Model(mc.Sequential(
        mc.Embedding(3, 4), mc.LSTM(4, 4), mc.Attention(4, 2), mc.LayerNorm(4), mc.Dense(4, 3)
    ), mc.CrossEntropy()),
}


def batch(name, rng):
    if name in ("transformer", "recurrent"):
        return rng.integers(3, size=(2, B, 5))
    return rng.normal(size=(B, 64) if name == "table" else (B, 8, 8, 1)), rng.integers(3, size=B)


def agree(model, x, labels):
    plain, before, model = copy.deepcopy(model), x.copy(), mc.accelerated(model)
    plain.method = "plain"
    for _ in range(2):  # generators and running means move alike
        for found, expected in zip(model.loss_and_grads(x, labels), plain.loss_and_grads(x, labels), strict=True):
            assert found.keys() == expected.keys()
            for name in expected:
                close(found[name], expected[name], 1e-9)
    same_arrays(model, plain, 1e-12)
    close(model.predict_scores(x), plain.predict_scores(x), 1e-9)
    assert mc.evaluate(model, x, labels) == pytest.approx(mc.evaluate(plain, x, labels))
    assert np.array_equal(x, before)


@pytest.mark.parametrize("name", NETWORKS)
def test_it_agrees_with_the_plain_network(name, each_way, rng):
    agree(randomized(NETWORKS[name](), rng), *batch(name, rng))


@pytest.mark.parametrize("name", NETWORKS)
def test_it_agrees_on_a_gpu(name, device, rng, monkeypatch):
    monkeypatch.setattr(pieces, "_TINY_STEP", 0)
    agree(randomized(NETWORKS[name](), rng).to(device), *batch(name, rng))


@pytest.mark.parametrize("name", ["cnn", "residual", "shared", "capsnet", "transformer"])
def test_no_bit_depends_on_the_threads(name, each_way, monkeypatch, rng):
    model, (x, labels), results = NETWORKS[name](), batch(name, rng), []
    for count in 1, 2, 4:
        monkeypatch.setattr(threads, "count", lambda count=count: count)
        fast = mc.accelerated(copy.deepcopy(model))
        grads = fast.loss_and_grads(x.astype(np.float32) if x.ndim == 4 else x, labels)[1]
        assert {g.dtype for g in grads.values()} == {np.dtype(np.float32)}
        results.append(b"".join(g.tobytes() for g in grads.values()))
    assert len(set(results)) == 1


def test_a_resumed_run_is_equal_bit_for_bit(each_way, tmp_path, rng):
    model, data, options = shared(), batch("shared", rng), {"batch_size": 7, "progress": False}
    whole, stopped, resumed = (copy.deepcopy(model) for _ in range(3))
    mc.fit(whole, *data, steps=6, **options)
    mc.fit(stopped, *data, steps=3, checkpoint=tmp_path / "run", **options)
    mc.fit(resumed, *data, steps=6, checkpoint=tmp_path / "run", resume=True, **options)
    same_arrays(whole, resumed)


sizes = st.tuples(st.integers(1, 4), st.integers(1, 4))


def passes_agree(layer, x):
    fast, rng = mc.accelerated(layer), np.random.default_rng(0)
    assert fast is not layer
    (y, cache), (expected, plain_cache) = fast.forward(x), layer.forward(x)
    close(y, expected, 1e-9)
    dy = rng.normal(size=y.shape)
    (dx, grads), (expected, plain_grads) = fast.backward(dy, cache), layer.backward(dy, plain_cache)
    for found, wanted in (dx, expected), *((grads[name], plain_grads[name]) for name in plain_grads):
        close(found, wanted, 1e-9)


@settings(max_examples=150)
@given(sizes, sizes, st.sampled_from(["same", 0, 1]), st.booleans(), st.integers(4, 9))
def test_max_pooling_breaks_ties_alike(size, stride, padding, round_up, side):
    padding = [k // 2 for k in size] if padding == 1 else padding
    x = np.random.default_rng(side).integers(-2, 1, (2, side, 7, 3)).astype(float)
    passes_agree(mc.MaxPool2D(size, stride, padding, round_up=round_up), x)


@settings(max_examples=150)
@given(sizes, sizes, st.sampled_from(["same", 0, 2]), st.integers(1, 2), st.integers(1, 2), st.booleans(), sizes)
def test_convolutions_of_any_form(kernel, stride, padding, dilation, channels, is_fast, more):
    layer = mc.Conv2D(channels, 2, kernel, stride, padding, dilation, method="fast" if is_fast else "auto", seed=0)
    x = np.random.default_rng(0).normal(size=(3, 6 + more[0], 4 + 3 * more[1], channels))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("minicaps.fast.blocks._CACHE_BYTES", 500)
        passes_agree(layer.astype(np.float64), x)


class Seen(mc.Layer):
    def __init__(self):
        self.calls = []

    def forward(self, x):
        self.calls.append((threading.current_thread(), len(x)))
        return x * 2, None

    def backward(self, dy, cache):
        return dy * 2, {}


@pytest.mark.parametrize(("kernel", "padding", "bias"), [(3, 1, True), ((2, 4), "same", False), (5, 0, True)])
def test_a_convolution_and_its_pooling_in_one_step(kernel, padding, bias, each_way, rng):
    conv = mc.Conv2D(3, 2, kernel, padding=padding, bias=bias)
    layers = mc.Conv2D(1, 3, 1), conv, mc.ReLU(), mc.MaxPool2D(2)
    model = classifier(*layers, width=np.prod(conv.output_shape((8, 8, 3))) // 4)
    x, labels = batch("cnn", rng)
    x[:, :6, :6] = 1  # ties
    in_step = mc.accelerated(model).allowed(Liberties(in_step=True))
    assert type(in_step.forward(x.astype(np.float32))[1].of["1"].cache).__name__ == "PooledCache"
    agree(randomized(model, rng), x, labels)


def test_a_blank_background_stays_at_relus_kink(rng):
    x = np.zeros((B, 12, 12, 1))
    x[:, 1:4, 2:5] = rng.random((B, 3, 3, 1))
    layers = mc.Conv2D(1, 3, 3, seed=0), mc.ReLU(), mc.Conv2D(3, 2, 3, padding=1, method="fast", seed=0), mc.ReLU()
    agree(classifier(*layers, width=200).astype(np.float64), x, rng.integers(3, size=B))


@pytest.mark.parametrize("says_so", [False, True, "inherited"])
def test_a_users_layer_sees_the_whole_batch_unless_it_says_that_pieces_will_do(says_so, in_small_pieces, rng):
    own = type("Own", (Seen,), {"per_sample": True})() if says_so else Seen()
    own = type("Heir", (type(own),), {"forward": Seen.forward})() if says_so == "inherited" else own
    model = classifier(mc.Conv2D(1, 2, 3), own, mc.ReLU(), mc.MaxPool2D(6), width=2)
    mc.accelerated(model).loss_and_grads(*batch("cnn", rng))
    if says_so is True:
        assert max(size for _, size in own.calls) < B
    else:
        assert own.calls == [(threading.current_thread(), B)]


def test_an_error_names_the_sample_of_the_whole_batch(each_way, rng):
    x, labels = batch("cnn", rng)
    labels[11] = 7
    with pytest.raises(ValueError, match="sample 11: expected a label"):
        mc.accelerated(NETWORKS["cnn"]()).loss_and_grads(x, labels)
    with pytest.raises(mc.ShapeError, match=rf"MaxPool2D expected .* got \({B}, 64\)"):
        mc.accelerated(classifier(mc.Flatten(), mc.ReLU(), mc.MaxPool2D(2), width=1)).predict(x)


def test_a_batch_is_cut_only_where_samples_do_not_meet():
    meeting = [mc.BatchNorm(2), mc.Softmax(axis=0), mc.Softmax(axis=-2), mc.Dropout(), mc.Layer()]
    assert not any(map(Swapper().is_per_sample, meeting))
    assert all(map(Swapper().is_per_sample, [mc.BatchNorm(2).eval(), mc.Softmax(), mc.Dropout().eval()]))


@pytest.mark.parametrize("settings", [{}, {"weight_decay": 0.1}, {"weight_decay": 0.1, "decoupled": True}])
def test_adam_on_a_device_is_adam_on_the_host(settings, device, rng):
    fast, plain = (mc.Sequential(mc.Dense(3, 4, seed=0)).astype(np.float64).to(each) for each in (device, "cpu"))
    optimizers = mc.accelerated(mc.Adam(0.1, **settings)), mc.Adam(0.1, **settings)
    for _ in range(3):
        grads = {name: rng.normal(size=p.shape) for name, p in fast.params.items()}
        optimizers[0].step(fast.params, {name: mc.to_device(g, device) for name, g in grads.items()})
        optimizers[1].step(plain.params, grads)
    same_arrays(fast, plain, 1e-12)
