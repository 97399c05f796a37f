"""Layer normalisation."""

from typing import NamedTuple

import numpy as np

from minicaps.backend import Array
from minicaps.nn.checks import expect_shape, whole, within
from minicaps.nn.dense import rows
from minicaps.nn.layer import Grads, Layer
from minicaps.nn.settings import Setting


class LayerNormCache(NamedTuple):
    x_hat: Array  # (B, T, C)
    sigma: Array  # (B, T, 1)


class LayerNorm(Layer):
    """y = γ (x − μ)/σ + β, with μ and σ over the last axis. Derived in tutorials/16_embeddings_layer_norm.py."""

    epsilon = Setting(within, 0)
    _fixed = ("width",)

    def __init__(self, width: int, *, epsilon: float = 1e-5) -> None:
        self.width, self.epsilon = whole("width", width), epsilon
        self.params = {"gamma": np.ones(width, np.float32), "beta": np.zeros(width, np.float32)}

    def forward(self, x: Array) -> tuple[Array, LayerNormCache]:
        expect_shape(self, x, "...", self.width)
        centred = x - x.mean(axis=-1, keepdims=True)
        sigma = ((centred * centred).mean(axis=-1, keepdims=True) + self.epsilon) ** 0.5
        x_hat = centred / sigma
        return self.params["gamma"] * x_hat + self.params["beta"], LayerNormCache(x_hat, sigma)

    def backward(self, dy: Array, cache: LayerNormCache) -> tuple[Array, Grads]:
        x_hat, sigma = cache
        dx_hat = dy * self.params["gamma"]
        through_mu = dx_hat.mean(axis=-1, keepdims=True)
        through_sigma = x_hat * (dx_hat * x_hat).mean(axis=-1, keepdims=True)
        dx = (dx_hat - through_mu - through_sigma) / sigma
        return dx, {"gamma": rows(dy * x_hat).sum(axis=0), "beta": rows(dy).sum(axis=0)}
