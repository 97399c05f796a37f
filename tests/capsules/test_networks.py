import numpy as np
import pytest

import minicaps as mc
from tests.helpers import close, randomized, tiny_capsnet


@pytest.mark.parametrize(("make", "count"), [
    (mc.CapsNet, 8_215_568), (lambda: mc.CapsNet(decoder=None), 6_804_224), (mc.DL4JCapsNet, 6_804_224),
    (mc.DL4JCapsNet.small, 61_792), (lambda: mc.CapsNet.for_images((28, 28, 1), 10), 8_215_568),
])
def test_parameter_counts(make, count):
    assert sum(array.size for array in make().params.values()) == count


@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 8, 3), (16, 40, 1)])
def test_small_images_get_a_small_network(shape):
    assert mc.CapsNet.for_images(shape, 2).predict_scores(np.ones((3, *shape))).shape == (3, 2)


def test_stacked_routing_learns():
    data, model = mc.load_dataset("digits"), tiny_capsnet(hidden_capsules=[(12, 6)], decoder=None)
    mc.fit(model, data.x_train, data.labels_train, epochs=4, batch_size=32, optimizer=mc.Adam(0.01), progress=False)
    assert mc.evaluate(model, data.x_test, data.labels_test)["accuracy"] > 0.85


def test_inspection(device, rng):
    model, x = tiny_capsnet(iterations=4).to(device), rng.random((3, 8, 8, 1))
    c, v = model.couplings(x), model.capsules(x)
    close(c.sum(axis=3), np.ones((4, 3, 8)))
    close(model.predict_scores(x), np.linalg.norm(v, axis=2))
    close(model.reconstruct(x), model.decode(v, model.predict(x)))
    assert not np.array_equal(model.reconstruct(x), model.reconstruct(x, (model.predict(x) + 1) % 10))


def test_several_labels_train_and_score(rng):
    x, T = rng.random((6, 8, 8, 1)), np.eye(10)[:6] + np.eye(10)[4:]
    model = tiny_capsnet()
    mc.fit(model, x, T, epochs=80, optimizer=mc.Adam(0.01), progress=False)
    assert mc.evaluate(model, x, T)["accuracy"] == 1


def test_fast_routing_equals_plain_across_several_blocks(rng):
    layer, u = randomized(mc.RoutedCapsules((300, 8), (10, 4), 4), rng), rng.standard_normal((16, 300, 8)) / 9
    dv, results = rng.standard_normal((16, 10, 4)), []
    for each in layer, mc.accelerated(layer):
        v, cache = each.forward(u)
        du, grads = each.backward(dv, cache)
        results.append((v, du, grads["W"]))
    for plain, fast in zip(*results, strict=True):
        close(fast, plain, 1e-10)


def test_the_stopped_gradients_surrogate_has_the_layers_value(rng):
    layer = randomized(mc.RoutedCapsules((5, 2), (3, 2), 4, gradient="stopped", bias=True), rng)
    v, cache = layer.forward(u := rng.standard_normal((2, 5, 2)))
    close(layer.surrogate(cache)(u), v, 1e-12)


@pytest.mark.slow
def test_small_dl4j_network_on_mnist(mnist_folder):
    data, model = mc.load_dataset(mnist_folder), mc.DL4JCapsNet.small()
    history = mc.fit(model, data.x_train, data.labels_train, epochs=2, batch_size=64, progress=False)
    scores = mc.evaluate(model, data.x_test, data.labels_test)
    assert min(scores[name] for name in ("accuracy", "precision", "recall", "f1")) > 0.95
    assert history["total"][-1] > 1.461


@pytest.mark.parametrize(("settings", "smallest"), [
    ({"kernel": (3, 5), "primary_kernel": (2, 4), "stride": (2, 3)}, (5, 14)),
    ({"kernel": 5, "padding": (1, 0), "primary_kernel": 5, "primary_padding": (0, 1)}, (7, 7)),
    ({"padding": "valid", "primary_padding": "same"}, (3, 3)), ({"padding": "same", "primary_padding": 1}, (1, 1)),
])
def test_the_smallest_image_is_named(settings, smallest):
    H, W = smallest
    assert tiny_capsnet((H, W, 1), **settings).predict(np.ones((1, H, W, 1))).shape == (1,)
    for shape in [(H - 1, W, 1), (H, W - 1, 1)] if H > 1 else []:
        with pytest.raises(mc.ShapeError, match=f"'primary'.*at least {H}×{W} .* got {shape[0]}×{shape[1]}"):
            tiny_capsnet(shape, **settings)
