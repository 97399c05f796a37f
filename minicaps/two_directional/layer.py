"""The Two-Directional layer: Ji, Yan and Wang's replacement for a dense layer."""

from typing import NamedTuple

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.nn.checks import expect_shape, sizes
from minicaps.nn.layer import Grads, Layer


class TwoDirectionalCache(NamedTuple):
    X: Array   # (B, a, b)
    LX: Array  # (B, m, b)


class TwoDirectional(Layer):
    """Y = L X R: L mixes the rows of each matrix, R its columns. Derived in tutorials/06_two_directional.py.

    For `inputs=(a, b)` and `outputs=(m, n)`, L is (m, a) and R is (b, n). Both start as identities.
    """

    def __init__(self, inputs: tuple[int, int], outputs: tuple[int, int]) -> None:
        (a, b), (m, n) = self.inputs, self.outputs = sizes("inputs", inputs, 2), sizes("outputs", outputs, 2)
        self.params = {"L": np.eye(m, a, dtype=np.float32), "R": np.eye(b, n, dtype=np.float32)}

    def forward(self, X: Array) -> tuple[Array, TwoDirectionalCache]:
        expect_shape(self, X, "B", *self.inputs)
        L, R = self.params["L"], self.params["R"]
        xp = array_module(X)
        LX = L @ X                                               # (B, m, b)
        return xp.tensordot(LX, R, axes=1), TwoDirectionalCache(X, LX)   # (B, m, n), as one flat product

    def backward(self, dY: Array, cache: TwoDirectionalCache) -> tuple[Array, Grads]:
        L, R = self.params["L"], self.params["R"]
        xp = array_module(dY)
        dLX = xp.tensordot(dY, R.T, axes=1)                      # (B, m, b)
        dR = xp.tensordot(cache.LX, dY, axes=([0, 1], [0, 1]))   # Σ (L X)ᵀ dY
        dL = xp.tensordot(dLX, cache.X, axes=([0, 2], [0, 2]))   # Σ dY Rᵀ Xᵀ
        return L.T @ dLX, {"L": dL, "R": dR}
