"""A highway layer: a gate chooses between a transform and the input itself."""

import numpy as np

import minicaps as mc


class Highway(mc.Layer):
    def __init__(self, size, rng):
        self.params = {
            "W_H": rng.normal(0, 0.6, (size, size)), "b_H": rng.normal(size=size),
            "W_T": rng.normal(0, 0.6, (size, size)), "b_T": rng.normal(size=size),
        }

    def forward(self, x):
        p = self.params
        H = np.tanh(x @ p["W_H"] + p["b_H"])
        T = 1 / (1 + np.exp(-(x @ p["W_T"] + p["b_T"])))
        return H * T + x * (1 - T), (x, H, T)

    def backward(self, err, cache):
        x, H, T = cache
        p = self.params
        delta1 = err * T
        delta1 *= 1 - H**2
        delta2 = err * (H - x)
        delta2 *= T * (1 - T)
        grads = {
            "W_H": x.T @ delta1,
            "b_H": delta1.sum(axis=0),
            "W_T": x.T @ delta2,
            "b_T": delta2.sum(axis=0),
        }
        back = err * (1 - T)
        back += delta1 @ p["W_H"].T
        back += delta2 @ p["W_T"].T
        return back, grads


rng = np.random.default_rng(24)
CHECK = (Highway(4, rng), rng.normal(size=(3, 4)))
SLIPS = [
    ('delta2 @ p["W_T"].T', 'delta2 @ p["W_H"].T'),
    ("delta1 *= 1 - H**2", "delta1 *= H > 0"),
    ('"b_T": delta2.sum(axis=0)', '"b_T": delta2.sum(axis=0, keepdims=True)'),
]
