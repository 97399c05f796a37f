"""Capsule layers and networks against PyTorch's autograd, to 1e-9 in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minicaps as mc
from tests.helpers import tiny_capsnet
from tests.oracle import F, assert_model_parity, assert_parity, conv2d, torch

size = st.integers(1, 5)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def squash(s):
    q = (s * s).sum(-1, keepdim=True)
    return q / (1 + q) * s / (q + 1e-300).sqrt()


def route(u, W, bias=0, iterations=3, leaky=False, stopped=False):
    votes = (W @ u[:, :, None, :, None])[..., 0]
    b = torch.zeros(votes.shape[:3], dtype=u.dtype)
    for _ in range(iterations):
        c = F.pad(b, (1, 0)).softmax(2)[..., 1:] if leaky else b.softmax(2)
        v = squash(((c.detach() if stopped else c)[..., None] * votes).sum(1) + bias)
        b = b + (votes * v[:, None]).sum(-1)
    return v


def margin(n, T):
    return (T * F.relu(0.9 - n) ** 2 + 0.5 * (1 - T) * F.relu(n - 0.1) ** 2).sum(1).mean()


@given(size, size, size)
def test_squash_length_mask_and_margin(B, J, D):
    s, T = normal(B, J, D), (normal(B, J) > 0).astype(float)
    assert_parity(mc.Squash(), s, lambda s, p: squash(s))
    assert_parity(mc.Length(), s, lambda s, p: s.norm(dim=-1))
    assert_parity(mc.Mask(), s, lambda v, p: v * F.one_hot(v.norm(dim=-1).argmax(1), J)[..., None])
    assert_parity(mc.MarginLoss(), np.abs(np.tanh(s[..., 0])), lambda n, p: margin(n, torch.tensor(T)), T)


@pytest.mark.parametrize("method", ["auto", "fast"])
@pytest.mark.parametrize("gradient", ["exact", "stopped"])
@given(size, size, size, size, size, size, st.booleans(), st.booleans())
def test_routing(method, gradient, B, I, K, J, D, iterations, leaky, bias):
    layer = mc.RoutedCapsules((I, K), (J, D), iterations, gradient=gradient, leaky=leaky, bias=bias, method=method)
    assert_parity(layer, normal(B, I, K),
                  lambda u, p: route(u, p["W"], p.get("bias", 0), iterations, leaky, gradient == "stopped"))


@given(size, size, size, st.integers(1, 3), st.integers(1, 2), st.sampled_from([0, 1, "same"]), st.integers(1, 2),
       st.booleans(), st.sampled_from([None, "relu", "leaky_relu"]))
def test_primary_capsules(C, types, K, kernel, stride, padding, dilation, bias, activation):
    def reference(x, p):
        z = conv2d(x, p["W"], p.get("b"), (stride, stride), padding, (dilation, dilation))
        return squash((getattr(F, activation)(z) if activation else z).reshape(2, -1, K))

    layer = mc.PrimaryCapsules(C, types, K, kernel, stride, padding, dilation, bias=bias, activation=activation)
    assert_parity(layer, normal(2, 6, 7, C), reference)


def primary_capsules(x, p, activation):
    maps = activation(conv2d(x, p["conv.W"], p["conv.b"]))
    return squash(conv2d(maps, p["primary.W"], p["primary.b"], (2, 2)).reshape(len(x), -1, 8))


@pytest.mark.parametrize("method", ["auto", "fast"])
def test_capsnet_with_stacked_routing_and_decoder(method, rng):
    def reference(x, labels, p):
        v, T = route(route(primary_capsules(x, p, F.relu), p["hidden0.W"]), p["routing.W"]), F.one_hot(labels, 4)
        h = F.relu((v * T[..., None]).flatten(1) @ p["decoder.1.W"] + p["decoder.1.b"])
        error = 0.0005 * ((torch.sigmoid(h @ p["decoder.3.W"] + p["decoder.3.b"]) - x.flatten(1)) ** 2).sum(1).mean()
        return {
            "total": margin(v.norm(dim=-1), T) + error,
            "margin": margin(v.norm(dim=-1), T),
            "reconstruction": error,
        }

    model = tiny_capsnet((9, 8, 2), 4, hidden_capsules=[(5, 3)], method=method)
    assert_model_parity(model, rng.random((3, 9, 8, 2)), np.array([2, 0, 3]), reference)


def test_dl4j_form(rng):
    def reference(x, labels, p):
        v = route(primary_capsules(x, p, torch.sigmoid), p["routing.W"], p["routing.bias"])
        return {"total": F.cross_entropy(v.norm(dim=-1), labels)}

    model = mc.DL4JCapsNet((9, 8, 2), 4, maps=3, kernel=3, primary_types=2, primary_kernel=3, routing_bias=True)
    assert_model_parity(model, rng.random((3, 9, 8, 2)), np.array([2, 0, 3]), reference)
