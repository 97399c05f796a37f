"""The Two-Directional layer: Ji, Yan and Wang's replacement for a dense layer."""

from typing import NamedTuple, Self

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.nn.checks import expect_shape, one_of, sizes
from minicaps.nn.dense import Dense
from minicaps.nn.layer import Grads, Layer
from minicaps.two_directional.starts import STARTS, first_factors, nearest_factors


class TwoDirectionalCache(NamedTuple):
    X: Array   # (B, a, b)
    LX: Array  # (B, m, b)


class TwoDirectional(Layer):
    """Y = L X R: L mixes the rows of each matrix, R its columns. Derived in tutorials/09_two_directional.py.

    For `inputs=(a, b)` and `outputs=(m, n)`, L is (m, a) and R is (b, n). They start as identities, which read only
    the first m rows and n columns, and repeat them if the layer grows. With `start="average"` they start as means of
    runs of them, and with `"pooling"` every row of L takes the mean of all rows. `bias` adds `b` (m, n).
    """

    _columns_are_positions = False
    _fixed = ("inputs", "outputs", "start", "bias")

    def __init__(
        self, inputs: tuple[int, int], outputs: tuple[int, int], *, start: str = "identity", bias: bool = False
    ) -> None:
        self.inputs, self.outputs = sizes("inputs", inputs, 2), sizes("outputs", outputs, 2)
        self.start, self.bias = one_of("start", start, *STARTS), bias
        self.params = first_factors(self.inputs, self.outputs, start, self._columns_are_positions)
        if bias:
            self.params["b"] = np.zeros(self.outputs, np.float32)

    def forward(self, X: Array) -> tuple[Array, TwoDirectionalCache]:
        expect_shape(self, X, "B", *self.inputs)
        L, R = self.params["L"], self.params["R"]
        LX = L @ X                                               # (B, m, b)
        Y = array_module(X).tensordot(LX, R, axes=1)             # (B, m, n), as one flat product
        return Y + self.params["b"] if self.bias else Y, TwoDirectionalCache(X, LX)

    def backward(self, dY: Array, cache: TwoDirectionalCache) -> tuple[Array, Grads]:
        L, R = self.params["L"], self.params["R"]
        xp = array_module(dY)
        dLX = xp.tensordot(dY, R.T, axes=1)                      # (B, m, b)
        dR = xp.tensordot(cache.LX, dY, axes=([0, 1], [0, 1]))   # Σ (L X)ᵀ dY
        dL = (dLX @ cache.X.swapaxes(1, 2)).sum(axis=0)          # Σ dY Rᵀ Xᵀ
        return L.T @ dLX, {"L": dL, "R": dR, **self._bias_grads(dY)}

    def _bias_grads(self, dY: Array) -> Grads:
        return {"b": dY.sum(axis=0)} if self.bias else {}

    @classmethod
    def from_dense(cls, dense: Dense, inputs: tuple[int, int], outputs: tuple[int, int]) -> Self:
        """The layer nearest to a `Dense` that acts on X flattened row by row, with its bias, dtype and device.

        Nearest means the least sum of squares between the two weights. It is exact if W is a Kronecker product.
        """
        if not isinstance(dense, Dense):
            raise TypeError(f"from_dense takes a Dense layer, not a {type(dense).__name__}")
        layer = cls(inputs, outputs, bias=dense.bias)
        layer.params = nearest_factors(dense.params["W"], layer.inputs, layer.outputs)
        if dense.bias:
            layer.params["b"] = dense.params["b"].reshape(layer.outputs).copy()
        return layer


class ChannelwiseTwoDirectional(TwoDirectional):
    """The other reading of X: each channel of a map is a matrix, and all share L and R.

    (B, a, b, C) -> (B, m, n, C). The channels act as more samples. Derived in docs/formulas.md.
    """

    _columns_are_positions = True  # so the pooling start takes their mean too

    def forward(self, x: Array) -> tuple[Array, TwoDirectionalCache]:
        expect_shape(self, x, "B", *self.inputs, "C")
        Y, cache = super().forward(_channels_to_samples(x))
        return _samples_to_channels(Y, len(x)), cache

    def backward(self, dy: Array, cache: TwoDirectionalCache) -> tuple[Array, Grads]:
        dX, grads = super().backward(_channels_to_samples(dy), cache)
        return _samples_to_channels(dX, len(dy)), grads


def _channels_to_samples(x: Array) -> Array:
    return x.transpose(0, 3, 1, 2).reshape(-1, *x.shape[1:3])


def _samples_to_channels(X: Array, B: int) -> Array:
    return X.reshape(B, -1, *X.shape[1:]).transpose(0, 2, 3, 1)
