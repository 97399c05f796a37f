"""RMS normalisation with a learned gain."""

import numpy as np

import minicaps as mc


class RMSNorm(mc.Layer):
    def __init__(self, gain, eps=1e-6):
        self.params = {"gain": gain}
        self.eps = eps

    def forward(self, x):
        mean_square = np.mean(x * x, axis=-1, keepdims=True)
        rms = np.sqrt(mean_square + self.eps)
        normed = x / rms
        return normed * self.params["gain"], {"x": x, "rms": rms, "normed": normed}

    def backward(self, grad_output, cache):
        x, rms = cache["x"], cache["rms"]
        grad_gain = (grad_output * cache["normed"]).sum(axis=0)
        grad_normed = grad_output * self.params["gain"]
        grad_rms = -(grad_normed * x).sum(axis=-1, keepdims=True) / rms**2
        grad_mean_square = grad_rms / (2 * rms)
        grad_x = grad_normed / rms
        grad_x += grad_mean_square * 2 * x / x.shape[-1]
        return grad_x, {"gain": grad_gain}


rng = np.random.default_rng(3)
CHECK = (RMSNorm(rng.normal(size=5)), rng.normal(size=(3, 5)))
SLIPS = [
    ('grad_output * cache["normed"]', 'grad_output * cache["x"]'),
    ("(grad_normed * x).sum(axis=-1, keepdims=True)", "(grad_normed * x).sum(axis=-1)"),
    ("2 * x / x.shape[-1]", "2 * x / x.size"),
]
