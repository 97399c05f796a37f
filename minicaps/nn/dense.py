"""The dense layer."""

from typing import NamedTuple

import numpy as np

from minicaps.backend import Array
from minicaps.nn.checks import expect_rows, whole
from minicaps.nn.layer import Grads, Layer
from minicaps.nn.random import Seed, normal


class DenseCache(NamedTuple):
    x: Array  # (B, inputs), or (B, T, inputs)


class Dense(Layer):
    """y = x W + b, for each sample or each step of a sequence. Derived in tutorials/03_dense.py."""

    _fixed = ("inputs", "outputs", "bias")  # W and b are built from these, so `Layer` refuses to change them

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True, seed: Seed = None) -> None:
        self.inputs, self.outputs = whole("inputs", inputs), whole("outputs", outputs)  # whole numbers, or an error
        self.bias = bias
        deviation = (2 / inputs) ** 0.5           # then relu(y) starts with about the mean square of x
        self.params = {"W": normal(seed, (inputs, outputs), deviation)}
        if bias:
            self.params["b"] = np.zeros(outputs, np.float32)

    def forward(self, x: Array) -> tuple[Array, DenseCache]:
        expect_rows(self, x, self.inputs)
        y = x @ self.params["W"]                  # (B, outputs)
        if self.bias:
            y = y + self.params["b"]
        return y, DenseCache(x)

    def backward(self, dy: Array, cache: DenseCache) -> tuple[Array, Grads]:
        x, dy = rows(cache.x), rows(dy)           # each step of a sequence counts as a sample
        dx = dy @ self.params["W"].T              # (B, inputs)
        dW = x.T @ dy                             # Σ over the batch of xᵀ dy
        db = dy.sum(axis=0)                       # b was added to every sample
        return dx.reshape(cache.x.shape), ({"W": dW, "b": db} if self.bias else {"W": dW})


def rows(x: Array) -> Array:
    """A batch as it is; a batch of sequences (B, T, C) as (B T, C), with each step a sample."""
    return x if x.ndim == 2 else x.reshape(-1, x.shape[-1])
