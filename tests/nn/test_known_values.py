import numpy as np
import pytest

import minicaps as mc
from tests.helpers import close, randomized


def input_gradient(layer, x, on):
    y, cache = layer.forward(x)
    return layer.backward(on(np.ones(y.shape)), cache)[0]


@pytest.mark.parametrize("method", ["plain", "fast"])
def test_stride_leaves_a_remainder(method, on):
    layer = mc.accelerated(mc.Conv2D(1, 1, 3, stride=2, bias=False, method=method))
    layer.params["W"] = on(np.ones((3, 3, 1, 1)))
    counts = [1, 1, 2, 1, 1, 0]
    close(input_gradient(layer, on(np.ones((1, 6, 6, 1))), on)[0, ..., 0], np.outer(counts, counts))


@pytest.mark.parametrize("one", [None, *range(7)])
def test_convolution_equals_plain_loops(one, device, on, rng):
    B, C, O, kh, kw, rows, columns = (1 if axis == one else n for axis, n in enumerate((2, 3, 4, 5, 6, 7, 8)))
    layer = randomized(mc.Conv2D(C, O, (kh, kw)), rng)
    x, y = rng.standard_normal((B, rows + kh - 1, columns + kw - 1, C)), np.zeros((B, rows, columns, O))
    for n, i, j, o in np.ndindex(y.shape):
        y[n, i, j, o] = (x[n, i:i + kh, j:j + kw] * layer.params["W"][..., o]).sum() + layer.params["b"][o]
    close(layer.to(device)(on(x)), y, 1e-12)


def test_the_first_maximum_wins_a_tie(on):
    close(input_gradient(mc.MaxPool2D(2), on([[[[1], [2]], [[2], [2]]]]), on)[0, ..., 0], [[0, 1], [0, 0]])


@pytest.mark.parametrize("layout", ["C", "Fortran", "sliced"])
def test_overlapping_windows_add(layout, on):
    x = np.array([1, 5, 2])[None, :, None] * np.ones((2, 1, 4))
    x = {"C": on(x), "Fortran": on(x.T.copy()).T, "sliced": on(x.repeat(2, axis=1))[:, ::2]}[layout]
    close(input_gradient(mc.MaxPool1D(2, stride=1), x, on)[1, :, 3], [0, 2, 0])


def test_at_the_kink_the_slope_is_the_left_one(on):
    close(input_gradient(mc.ReLU(), on([[0]]), on), [[0]])
    close(input_gradient(mc.LeakyReLU(0.2), on([[0]]), on), [[0.2]])


def test_same_padding_adds_nothing_where_the_windows_leave_gaps(on):
    close(mc.MaxPool1D(1, 3, "same")(on([[[1], [2], [3], [4], [5], [6]]]))[0, :, 0], [1, 4])


def test_one_array_concatenates_to_itself(on):
    close(mc.Concatenate()((on([[1, 2]]),)), [[1, 2]])


def test_padding_never_wins(on):
    close(mc.MaxPool1D(3, 1, "same")(on([[[-3], [-2], [-5]]]))[0, :, 0], [-2, -2, -2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_logits_do_not_overflow(dtype, on):
    z = on([[-431, 279, 427]], dtype)
    with np.errstate(over="raise", invalid="raise"):
        J, cache = mc.CrossEntropy().forward(z, [0])
        close(mc.Softmax()(z), [[0, 0, 1]])
        close(mc.Sigmoid()(3 * z), [[0, 1, 1]])
    close(J, 858)
    close(mc.CrossEntropy().backward(1.0, cache)[0], [[-1, 0, 1]])


def test_adam_corrects_its_bias_once_a_step(on):
    params, optimizer = {"a": on([1]), "b": on([1])}, mc.Adam(0.1)
    for expected in (0.9, 0.8):
        optimizer.step(params, {"a": on([2]), "b": on([2])})
        close(params["a"], [expected])
        close(params["b"], [expected])


def test_sgd_keeps_the_rate_inside_its_momentum(on):
    w, optimizer = on([1]), mc.SGD(mc.StepDecay(0.1, 0.5, every=1), momentum=0.9, weight_decay=0.5)
    for expected in (0.75, 0.75 - (0.9 * 0.25 + 0.05 * (2 + 0.375))):
        optimizer.step({"w": w}, {"w": on([2])})
        close(w, [expected])


def test_multipliers_and_frozen_parameters(on):
    params = {name: on([1]) for name in ("conv.W", "head.L", "head.W")}
    optimizer = mc.SGD(0.01, weight_decay=1, multipliers={"*.L": 10}, frozen=["conv.*"])
    optimizer.step(params, {name: on([1]) for name in params})
    close([float(w[0]) for w in params.values()], [1, 0.8, 0.98])


@pytest.mark.parametrize(("schedule", "rates"), [
    (mc.ExponentialDecay(8, 0.25, 2), [8, 4, 2, 1, 0.5]), (mc.StepDecay(8, 0.25, 2), [8, 8, 2, 2, 0.5]),
    (mc.CosineDecay(8, 4, warm_up=2), [4, 8, 8, 4, 0]), (mc.CosineDecay(8, 1), [8, 0, 0, 0, 0]),
])
def test_schedules(schedule, rates):
    close([schedule(step) for step in range(5)], rates)


def test_dropout_keeps_the_mean_and_follows_its_seed(on):
    y = mc.to_host(mc.Dropout(0.25, seed=1)(on(np.ones((100, 100)))))
    close(np.unique(y), [0, 4 / 3])
    close(y.mean(), 1, 0.02)
    close(y, mc.Dropout(0.25, seed=1)(np.ones((100, 100))))


def test_standardize_leaves_a_constant_column_finite():
    x = np.array([[1, 0.1], [3, 0.1], [2, 0.1]], np.float32)
    close(mc.Standardize(2).fit(x)(x), [[-(1.5**0.5), 0], [1.5**0.5, 0], [0, 0]])
    close(mc.Standardize(2).fit(x).state["deviation"][1], 1)


@pytest.mark.parametrize(("shape", "expected"), [((-1, 4), (6, 4)), ((2, -1, 3), (2, 4, 3)), (-1, (24,))])
def test_reshape_fills_in_minus_one(shape, expected):
    x = np.arange(48.0).reshape(2, 3, 8)
    close(mc.Reshape(shape)(x), x.reshape(2, *expected), 0)
