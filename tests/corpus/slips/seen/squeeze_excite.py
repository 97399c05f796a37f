"""Squeeze and excitation, built from small forward and backward pairs."""

import numpy as np


def affine(x, w):
    return x @ w, (x, w)


def affine_backward(dout, cache):
    x, w = cache
    dx = dout @ w.T
    dw = x.T @ dout
    return dx, dw


def se_block(maps, w1, w2):
    pooled = maps.mean(axis=(1, 2))
    a1, first = affine(pooled, w1)
    a2, second = affine(np.maximum(a1, 0), w2)
    gate = 1 / (1 + np.exp(-a2))
    return maps * gate[:, None, None, :], (maps, a1, gate, first, second)


def se_block_backward(dout, cache):
    maps, a1, gate, first, second = cache
    _, H, W, _ = maps.shape
    dgate = np.sum(dout * maps, axis=(1, 2))
    da2 = dgate * gate * (1 - gate)
    drelu, dw2 = affine_backward(da2, second)
    da1 = drelu * (a1 > 0)
    dpooled, dw1 = affine_backward(da1, first)
    dmaps = dout * gate[:, None, None, :]
    dmaps = dmaps + dpooled[:, None, None, :] / (H * W)
    return dmaps, dw1, dw2


rng = np.random.default_rng(29)
CHECK = (se_block, se_block_backward, rng.normal(size=(2, 3, 2, 5)), rng.normal(size=(5, 4)), rng.normal(size=(4, 5)))
SLIPS = [
    ("/ (H * W)", "/ H * W"),
    ("drelu * (a1 > 0)", "np.maximum(drelu, 0)"),
    ("np.sum(dout * maps, axis=(1, 2))", "np.mean(dout * maps, axis=(1, 2))"),
]
