"""PyTorch as an independent oracle for both passes."""

import copy
from unittest.mock import patch

import numpy as np
import pytest

import minicaps as mc
from minicaps.checking.nested import leaves
from minicaps.fast.base import Fast
from tests.helpers import close, each, randomized

torch = pytest.importorskip("torch")
F = torch.nn.functional


def _tensor(array):
    return torch.tensor(array, dtype=torch.float64, requires_grad=True)


def _agree(ours, theirs):
    expected = np.zeros(np.shape(ours)) if theirs is None else theirs.detach().numpy()
    close(ours, expected, 1e-9)


def assert_parity(layer, x, reference, *target):
    """`reference(x, params)` is the same function in PyTorch. Both the plain and the fast passes must agree with it."""
    for passes in _plain_and_fast(layer):
        _assert_parity(passes, x, reference, *target)


def _plain_and_fast(layer):
    fast = mc.accelerated(copy.deepcopy(layer))
    return [layer, fast] if isinstance(fast, Fast) else [layer]


def _assert_parity(layer, x, reference, *target):
    rng = np.random.default_rng(1)
    randomized(layer, rng)
    params, tx = {name: _tensor(p) for name, p in layer.params.items()}, each(_tensor, x)
    ty = reference(tx, params)
    y, cache = layer.forward(x, *target)
    dy = each(lambda part: rng.standard_normal(np.shape(part)), y)
    dx, grads = layer.backward(dy, cache)
    sum((part * torch.tensor(upstream)).sum() for part, upstream in zip(leaves(ty), leaves(dy), strict=True)).backward()
    assert grads.keys() == params.keys()
    for ours, theirs in zip(leaves(y), leaves(ty), strict=True):
        _agree(ours, theirs)
    for ours, theirs in zip([*leaves(dx), *(grads[n] for n in params)], [*leaves(tx), *params.values()], strict=True):
        _agree(ours, theirs.grad)


def assert_model_parity(model, x, labels, reference):
    """`reference(x, labels, params)` gives the dict of losses."""
    randomized(model, np.random.default_rng(1))
    params = {name: _tensor(p) for name, p in model.params.items()}
    expected = reference(torch.tensor(x), torch.tensor(labels), params)
    expected["total"].backward()
    for passes in _plain_and_fast(model):
        with patch("minicaps.fast.pieces._TINY_STEP", 0):
            losses, grads = passes.loss_and_grads(x, labels)
        assert (losses.keys(), grads.keys()) == (expected.keys(), params.keys())
        for name, loss in losses.items():
            _agree(loss, expected[name])
        for name, grad in grads.items():
            _agree(grad, params[name].grad)


def conv2d(x, W, b=None, stride=(1, 1), padding=0, dilation=(1, 1), groups=1):
    x = x.permute(0, 3, 1, 2)
    if padding == "same":  # PyTorch has it only at stride 1
        pads = []
        for n, k, s, d in zip(x.shape[2:], W.shape[:2], stride, dilation, strict=True):
            total = max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0)
            pads = [total // 2, total - total // 2, *pads]
        x, padding = F.pad(x, pads), 0
    return F.conv2d(x, W.permute(3, 2, 0, 1).contiguous(), b, stride, padding, dilation, groups).permute(0, 2, 3, 1)
