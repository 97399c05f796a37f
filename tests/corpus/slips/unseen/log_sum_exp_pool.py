"""Log-sum-exp pooling over time with a learned sharpness. The cache is the backward pass itself, as a closure."""

import numpy as np


def lse_pool(x, r):
    scaled = x * r
    peak = scaled.max(axis=1, keepdims=True)
    lse = peak + np.log(np.exp(scaled - peak).sum(axis=1, keepdims=True))
    y = lse[:, 0] / r

    def grad_fn(v):
        v_lse = (v / r)[:, None, :]
        weights = np.exp(scaled - lse)
        v_scaled = v_lse * weights
        v_r = (v_scaled * x).sum(axis=(0, 1))
        v_r -= (v * y).sum(axis=0) / r
        return v_scaled * r, v_r

    return y, grad_fn


def backward(v, grad_fn):
    return grad_fn(v)


rng = np.random.default_rng(26)
CHECK = (lse_pool, backward, rng.normal(size=(2, 5, 3)), rng.uniform(0.5, 2, 3))
SLIPS = [
    ("weights = np.exp(scaled - lse)", "weights = np.exp(scaled - peak)"),
    ("(v * y).sum(axis=0) / r", "(v * y).sum(axis=0) / r**2"),
]
