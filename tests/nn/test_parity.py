"""Every general layer and loss against PyTorch, to 1e-9 in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minicaps as mc
from tests.helpers import close
from tests.oracle import F, assert_parity, conv2d, torch

size = st.integers(1, 4)
shapes = st.lists(size, min_size=2, max_size=4).map(tuple)


def pair(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


@given(size, size, size, st.booleans())
def test_dense(B, n, m, bias):
    assert_parity(mc.Dense(n, m, bias=bias), normal(B, n), lambda x, p: F.linear(x, p["W"].T, p.get("b")))


@pytest.mark.parametrize("method", ["auto", "fast"])
@given(size, size, size, st.integers(1, 3), pair(1, 7), pair(1, 3), pair(0, 3) | st.just("same"), pair(1, 2),
       pair(0, 14), st.booleans())
def test_conv2d(method, B, C, O, groups, kernel, stride, padding, dilation, spare, bias):
    H, W = ((k - 1) * d + 1 + n for k, d, n in zip(kernel, dilation, spare, strict=True))
    layer = mc.Conv2D(C * groups, O * groups, kernel, stride, padding, dilation, groups, bias=bias, method=method)
    assert_parity(layer, normal(B, H, W, C * groups),
                  lambda x, p: conv2d(x, p["W"], p.get("b"), stride, padding, dilation, groups))


@given(size, size, size, st.integers(1, 2), size, size, st.integers(0, 2) | st.just("same"), st.integers(1, 2), size)
def test_conv1d(B, C, O, groups, kernel, stride, padding, dilation, spare):
    def reference(x, p):
        x, stride_, padding_ = x.transpose(1, 2), 1 if padding == "same" else stride, padding
        return F.conv1d(x, p["W"].permute(2, 1, 0), p["b"], stride_, padding_, dilation, groups).transpose(1, 2)

    layer = mc.Conv1D(C * groups, O * groups, kernel, 1 if padding == "same" else stride, padding, dilation, groups)
    assert_parity(layer, normal(B, (kernel - 1) * dilation + spare, C * groups), reference)


@pytest.mark.parametrize(("Pool", "theirs", "axes", "options"), [
    (mc.MaxPool1D, F.max_pool1d, 1, {}), (mc.MaxPool2D, F.max_pool2d, 2, {}),
    (mc.AveragePool1D, F.avg_pool1d, 1, {"count_include_pad": False}),
    (mc.AveragePool2D, F.avg_pool2d, 2, {"count_include_pad": False}),
])
@given(size, size, pair(1, 4), pair(1, 3), st.booleans(), st.booleans(), pair(0, 5))
def test_pooling(Pool, theirs, axes, options, B, C, window, stride, padded, round_up, spare):
    window, stride = window[:axes], stride[:axes]
    padding = tuple(k // 2 * padded for k in window)
    x = normal(B, *(k + n for k, n in zip(window, spare, strict=False)), C)
    assert_parity(Pool(window, stride, padding, round_up=round_up), x,
                  lambda x, p: theirs(
                      x.movedim(-1, 1), window, stride, padding, ceil_mode=round_up, **options
                  ).movedim(1, -1))


@pytest.mark.parametrize(("layer", "theirs"), [
    (mc.Identity(), lambda x: x), (mc.ReLU(), F.relu), (mc.LeakyReLU(0.2), lambda x: F.leaky_relu(x, 0.2)),
    (mc.Sigmoid(), torch.sigmoid), (mc.Softmax(), lambda x: x.softmax(-1)), (mc.Softmax(1), lambda x: x.softmax(1)),
    (mc.Flatten(), lambda x: x.flatten(1)), (mc.Dropout().eval(), lambda x: F.dropout(x, training=False)),
])
@given(shapes)
def test_layers_without_parameters(layer, theirs, shape):
    assert_parity(layer, 3 * normal(*shape), lambda x, p: theirs(x))


@given(shapes)
def test_rearranging_layers(shape):
    x = normal(*shape)
    assert_parity(mc.Reshape(shape[:0:-1]), x, lambda x, p: x.reshape(shape[0], *shape[:0:-1]))
    assert_parity(mc.Concatenate(), (x, normal(*shape[:-1], 5)), lambda xs, p: torch.cat(xs, -1))
    assert_parity(mc.GlobalAveragePool(), normal(*shape, 3), lambda x, p: x.flatten(1, -2).mean(1))


@given(shapes)
def test_dropout_with_its_own_mask(shape):
    kept = torch.tensor(mc.Dropout(0.25, seed=3)(np.ones(shape)) > 0)
    assert_parity(mc.Dropout(0.25, seed=3), normal(*shape), lambda x, p: x * kept / 0.75)


@given(shapes, st.booleans())
def test_batch_norm_and_its_running_means(shape, training):
    shape, C = (shape[0] + 2, *shape[1:]), shape[-1]
    layer = mc.BatchNorm(C).train(training)
    layer.state.update(mean=normal(C), variance=np.exp(normal(C)))
    start, ends = [torch.tensor(array) for array in layer.state.values()], []

    def reference(x, p):
        ends[:] = (array.clone() for array in start)
        return F.batch_norm(x.movedim(-1, 1), *ends, p["gamma"], p["beta"], training).movedim(1, -1)

    assert_parity(layer, normal(*shape), reference)
    for ours, theirs in zip(layer.state.values(), ends, strict=True):
        close(ours, theirs.numpy(), 1e-9)


@given(size, size)
def test_standardize(B, C):
    rows = torch.tensor(normal(9, C))
    layer = mc.Standardize(C).astype(np.float64).fit(rows.numpy())
    assert_parity(layer, normal(B, C), lambda x, p: (x - rows.mean(0)) / rows.std(0, correction=0))


@given(size, size, size)
def test_containers(B, n, m):
    def dense(x, p, name):
        return x @ p[f"{name}.W"] + p[f"{name}.b"]

    def reference(x, p):
        h = x + torch.sigmoid(dense(x, p, "0.body.0"))
        return F.relu(h), dense(h, p, "fork.side.body") + dense(h, p, "fork.side.shortcut")

    network = mc.Sequential(
        mc.Residual(mc.Sequential(mc.Dense(n, n), mc.Sigmoid())),
        fork=mc.Parallel(mc.ReLU(), side=mc.Residual(mc.Dense(n, m), mc.Dense(n, m))),
    )
    assert_parity(network, normal(B, n), reference)


@given(size, size)
def test_losses(B, n):
    z, labels, target = normal(B, n), np.arange(B) % n, np.abs(np.tanh(normal(n, B).T))
    assert_parity(mc.CrossEntropy(), z, lambda z, p: F.cross_entropy(z, torch.tensor(labels)), labels)
    assert_parity(mc.CrossEntropy(), z, lambda z, p: F.cross_entropy(z, torch.tensor(target)), target)
    assert_parity(mc.NegativeLogLikelihood(), np.exp(z), lambda q, p: F.nll_loss(q.log(), torch.tensor(labels)), labels)
    assert_parity(
        mc.SquaredError(0.3), z, lambda y, p: 0.3 * F.mse_loss(y, torch.tensor(target), reduction="sum") / B, target
    )


@pytest.mark.parametrize(("ours", "theirs"), [
    (lambda: mc.SGD(0.1, 0.9, 0.01), lambda w: torch.optim.SGD(w, 0.1, 0.9, weight_decay=0.01)),
    (lambda: mc.Adam(0.1, (0.8, 0.9), 1e-3, 0.01), lambda w: torch.optim.Adam(w, 0.1, (0.8, 0.9), 1e-3, 0.01)),
    (lambda: mc.Adam(0.1, weight_decay=0.3, decoupled=True), lambda w: torch.optim.AdamW(w, 0.1, weight_decay=0.3)),
    (mc.Adam, torch.optim.Adam),
    (mc.SGD, lambda w: torch.optim.SGD(w, 0.01)),
])
@pytest.mark.parametrize("shape", [(), (3, 2), (300, 400)])
def test_optimizers(ours, theirs, shape, rng):
    w = np.array(rng.standard_normal(shape), order="F")
    tw = torch.tensor(w.copy())
    optimizer, reference = ours(), theirs([tw])
    for _ in range(5):
        g = np.array(rng.standard_normal(shape))
        optimizer.step({"w": w}, {"w": g})
        tw.grad = torch.tensor(g)
        reference.step()
    close(w, tw.numpy(), 1e-9)


@given(shapes, st.integers(1, 6))
def test_local_response_norm(shape, n):
    def reference(x, _):
        return F.local_response_norm(x.reshape(-1, shape[-1], 1), n, 0.7, 0.6, 1.5).reshape(shape)

    assert_parity(mc.LocalResponseNorm(n, 0.7, 0.6, 1.5), normal(*shape), reference)
