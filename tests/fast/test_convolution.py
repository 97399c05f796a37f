import numpy as np
import pytest

import minicaps as mc
from minicaps.fast.toom_cook import ToomCookCache
from tests.helpers import close


def passes(layer, x):
    y, cache = layer.forward(x)
    dx, grads = layer.backward(np.cos(np.arange(y.size) ** 2).reshape(y.shape).astype(x.dtype), cache)
    return y, dx, grads["W"]


@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 1e-4), (np.float64, 1e-9)])
@pytest.mark.parametrize(("channels", "kernel", "stride", "side"), [
    (128, 9, 2, 20), (16, 5, 1, 16), (16, 3, 1, 61), (3, 11, 4, 63), (8, 15, 1, 26), (8, 1, 1, 6), (4, 2, 3, 20),
])
def test_error_against_plain_float64(channels, kernel, stride, side, dtype, bound, rng):
    layer = mc.Conv2D(channels, channels, kernel, stride, method="fast", seed=0)
    x = rng.random((2, side, side, channels), np.float32)  # positive, as after a ReLU
    fast = passes(mc.accelerated(layer.astype(dtype)), x.astype(dtype))
    for actual, expected in zip(fast, passes(layer.astype(np.float64), x.astype(np.float64)), strict=True):
        assert actual.dtype == dtype
        close(actual, expected, bound * np.abs(expected).max())


@pytest.mark.parametrize(("layer", "shape", "fast"), [
    ((256, 256, 9, 2), (32, 20, 20, 256), True), ((256, 256, 9, 2), (1, 20, 20, 256), False),
    ((1, 256, 9), (32, 28, 28, 1), False), ((96, 64, 5), (8, 22, 28, 96), True), ((64, 64, 1), (8, 14, 14, 64), False),
])
def test_the_cost_rule(layer, shape, fast):
    cache = mc.accelerated(mc.Conv2D(*layer)).forward(np.zeros(shape, np.float32))[1].cache
    assert isinstance(cache.kept, ToomCookCache) == fast


def test_later_calls_harm_neither_a_live_cache_nor_a_result(rng):
    layer = mc.accelerated(mc.Conv2D(64, 64, 9, 2, method="fast"))
    x, other = rng.random((2, 48, 20, 20, 64), np.float32)
    expected = [array.copy() for array in passes(layer, x)]
    y, cache = layer.forward(x)
    passes(layer, other)
    dx, grads = layer.backward(np.cos(np.arange(y.size) ** 2).reshape(y.shape).astype(x.dtype), cache)
    passes(layer, other)
    for actual, wanted in zip((y, dx, grads["W"]), expected, strict=True):
        close(actual, wanted, 0)


@pytest.mark.parametrize(("shape", "O"), [((2, 67, 45, 4), 6), ((2, 4, 3, 260), 270)], ids=["tiles", "channels"])
@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 2)])
def test_blocks_of_many_tiles_or_of_many_channels(stride, groups, shape, O):
    plain = mc.Conv2D(shape[3], O, (3, 4), stride, padding=2, groups=groups, method="fast", seed=0).astype(np.float64)
    x, fast = np.random.default_rng(0).normal(size=shape), mc.accelerated(plain)
    (y, cache), (fast_y, fast_cache) = plain.forward(x), fast.forward(x)
    (dx, grads), (fast_dx, fast_grads) = plain.backward(y, cache), fast.backward(y, fast_cache)
    for found, expected in (fast_y, y), (fast_dx, dx), (fast_grads["W"], grads["W"]):
        np.testing.assert_allclose(found, expected, atol=1e-9 * abs(expected).max())


@pytest.mark.parametrize("bias", [True, False])
def test_a_folded_normalisation_is_never_stale(bias):
    rng, norm = np.random.default_rng(0), mc.BatchNorm(8)
    layers = mc.Conv2D(3, 8, 3, bias=bias, seed=0), norm, mc.ReLU(), mc.MaxPool2D(3, 2, 1), mc.Flatten()
    plain = mc.Model(mc.Sequential(*layers), mc.SquaredError()).astype(np.float64)
    x, fast = rng.normal(size=(9, 24, 23, 3)), mc.accelerated(plain)
    for array in *plain.params.values(), *norm.state.values():
        array += rng.random(array.shape)
        np.testing.assert_allclose(fast.predict_scores(x), plain.predict_scores(x), atol=1e-9)
    np.testing.assert_allclose(fast(x), plain(x), atol=1e-9)  # in training, by the batch's own statistics
