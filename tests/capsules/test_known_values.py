"""One test for each mistake that recurs in capsule code. Most are forward, where no gradient check sees them."""

from itertools import product

import numpy as np
import pytest

import minicaps as mc
from tests.helpers import close, randomized

U = np.array([[[1, 0], [0, 1]], [[1, 0], [0, -1]], [[1, 0], [0, 1]]], float)  # û[i][j]
OUTPUTS = {1: (0.692308, 0.2), 2: (0.791888, 0.179713), 3: (0.848650, 0.116742)}


@pytest.fixture(params=["plain", "fast"])
def voting(request, on):
    """A layer whose votes are u_i · U, so that with u = 1 its dW is the gradient at the votes."""

    def make(iterations, **options):
        layer = mc.RoutedCapsules((3, 1), (2, 2), iterations, method=request.param, **options)
        layer.params["W"] = on(U[..., None])
        return mc.accelerated(layer)

    return make


@pytest.mark.parametrize("iterations", OUTPUTS)
def test_softmax_is_over_the_outputs(iterations, voting, on):
    close(voting(iterations)(on(np.ones((1, 3, 1)))), [np.diag(OUTPUTS[iterations])])


def test_couplings_of_each_iteration(voting, on):
    c = voting(3).couplings(on(np.ones((1, 3, 1))))
    assert c.shape == (3, 1, 3, 2)
    close(c[0, 0], np.full((3, 2), 0.5))
    close(c[2, 0], [(0.751099, 0.248901), (0.865752, 0.134248), (0.751099, 0.248901)])


def test_logits_are_not_shared_between_samples_or_calls(voting, on):
    layer = voting(3)
    for scales in ([1], [1, -3], [1]):
        close(layer(on(np.ones((3, 1)) * np.reshape(scales, (-1, 1, 1))))[0], np.diag(OUTPUTS[3]))


@pytest.mark.parametrize(("gradient", "outer", "middle"), [
    ("exact", (-0.235009, 0, 0, 0.386301), (0.072087, 0, 0, 0.224815)),
    ("stopped", (0, 0, 0, 0.141189), (0, 0, 0, 0.076152)),
])
def test_gradient_through_the_loop(gradient, outer, middle, voting, on):
    layer = voting(3, gradient=gradient)
    _, cache = layer.forward(on(np.ones((1, 3, 1))))
    close(layer.backward(on([[[0, 0], [0, 1]]]), cache)[1]["W"].reshape(3, 4), [outer, middle, outer])


def test_leaky_routing_keeps_a_share_back(voting, on):
    close(voting(1, leaky=True)(on(np.ones((1, 3, 1)))), [np.diag([1 / 2, 1 / 10])])  # s = (1, 0) and (0, 1/3)


def test_a_capsule_is_consecutive_channels_of_one_position(on, rng):
    layer, x = mc.PrimaryCapsules(6, types=2, dimensions=3, kernel=1, stride=1, bias=False), rng.random((1, 4, 5, 6))
    layer.params["W"] = on(np.eye(6)[None, None])
    u = layer(on(x))
    for index, (row, column, kind) in enumerate(product(range(4), range(5), range(2))):
        close(u[0, index], mc.Squash()(x[0, row, column, 3 * kind:3 * kind + 3]))


def test_squash_and_its_whole_jacobian(on):
    v, cache = mc.Squash().forward(on([[3, 4], [3, 4]]))
    close(v[0], (0.576923, 0.769231))
    close(mc.Squash().backward(on(np.eye(2)), cache)[0], ((0.128402, -0.085207), (-0.085207, 0.078698)))


def test_squash_near_zero_has_no_nan_and_no_bias(on):
    v, cache = mc.Squash().forward(on([[0, 0], [3e-30, 4e-30], [3e-5, 4e-5]], np.float32))
    ds, _ = mc.Squash().backward(on(np.ones((3, 2)), np.float32), cache)
    close(v[0], [0, 0], 0)
    close(ds[0], [0, 0], 0)
    assert np.isfinite(mc.to_host(v)).all()
    assert np.isfinite(mc.to_host(ds)).all()
    close(mc.Length()(v)[2], 2.5e-9, 1e-15)


def test_margin_loss(on):
    J, cache = mc.MarginLoss().forward(on([[0.6, 0.3, 0.05]]), [0])
    close(J, 0.11)
    close(mc.MarginLoss().backward(1.0, cache)[0], [[-0.6, 0.2, 0]])
    close(mc.MarginLoss()(on([[0.6, 0.3, 0.05]]), [[1, 1, 0]]), 0.09 + 0.36)


def test_reconstruction_is_summed_over_pixels(device):
    model = mc.CapsNet(maps=2, primary_types=1).to(device)
    model.params["decoder.5.W"][...] = 0  # every pixel is drawn as 0.5
    close(model.loss_and_grads(np.ones((2, 28, 28, 1), np.float32), [3, 4])[0]["reconstruction"], 0.098)


def test_mask_is_the_label_in_training_and_the_longest_otherwise(on):
    v, labels = on([[[0.2], [0.8]], [[0.7], [0.1]]]), np.array([0, 1])
    close(mc.Mask()((v, labels))[..., 0], [[0.2, 0], [0, 0.1]])
    for masked in (mc.Mask().eval()((v, labels)), mc.Mask()(v)):
        close(masked[..., 0], [[0, 0.8], [0.7, 0]])


@pytest.mark.parametrize(("shape", "capsules"), [((32, 32, 3), 2048), ((28, 40, 1), 2304), ((17, 17, 1), 32)])
def test_sizes_follow_the_image(shape, capsules):
    model = mc.CapsNet(shape, 7, maps=4, decoder=(8,))
    assert model.params["routing.W"].shape == (capsules, 7, 16, 8)
    assert model.reconstruct(np.ones((2, *shape))).shape == (2, *shape)


@pytest.mark.parametrize("inputs", [32, 1152, 4608])
def test_default_scale_memorises_16_samples(inputs, rng):
    u, labels = mc.Squash()(rng.standard_normal((16, inputs, 8), np.float32)), np.arange(16) % 10
    model = mc.Model(mc.Sequential(mc.RoutedCapsules((inputs, 8), (10, 16), seed=0), mc.Length()), mc.MarginLoss())
    history = mc.fit(model, u, labels, epochs=100 if inputs == 32 else 10, progress=False)
    assert (model.predict(u) == labels).all()
    assert history["total"][-1] < history["total"][0] / 2


@pytest.mark.parametrize("method", ["plain", "fast"])
@pytest.mark.parametrize("one", [None, *range(5)])
def test_routing_equals_plain_loops(one, method, device, on, rng):
    B, I, K, J, D = (1 if axis == one else n for axis, n in enumerate((2, 6, 3, 4, 5)))
    layer, u = randomized(mc.RoutedCapsules((I, K), (J, D), method=method), rng), rng.standard_normal((B, I, K))
    W, v = layer.params["W"], np.zeros((B, J, D))
    for sample in range(B):
        b = np.zeros((I, J))
        for _ in range(3):
            c = [np.exp(b[i]) / np.exp(b[i]).sum() for i in range(I)]
            for j in range(J):
                s = sum(c[i][j] * W[i, j] @ u[sample, i] for i in range(I))
                v[sample, j] = (s @ s) / (1 + s @ s) * s / np.sqrt(s @ s)
            for i, j in product(range(I), range(J)):
                b[i, j] += (W[i, j] @ u[sample, i]) @ v[sample, j]
    close(mc.accelerated(layer.to(device))(on(u)), v, 1e-12)


@pytest.mark.parametrize("method", ["plain", "fast"])
def test_the_slope_of_the_primary_capsules_leaky_relu(method, rng):
    layer = mc.accelerated(mc.PrimaryCapsules(1, 1, 2, 1, 1, activation="leaky_relu", slope=0.5, method=method))
    layer.params["W"][...] = [3, -8]
    close(layer(np.ones((1, 1, 1, 1), np.float32)), np.array([[[3, -4]]]) * 5 / 26)
    mc.assert_gradients(layer, rng.standard_normal((2, 3, 4, 1)))
