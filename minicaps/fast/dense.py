"""The dense layer on all cores, and without dx where it reads the data. The plain version is nn/dense.py."""

from minicaps.backend import Array
from minicaps.fast.base import FastLayer
from minicaps.fast.blocks import channel_sums, product
from minicaps.nn.checks import expect_rows
from minicaps.nn.dense import Dense, DenseCache, rows
from minicaps.nn.layer import Flow, Grads


class FastDense(FastLayer, Dense):
    def fast_forward(self, x: Array) -> tuple[Array, DenseCache]:
        expect_rows(self, x, self.inputs)
        y = product(rows(x), self.params["W"])  # one product, and not one for each sequence
        if self.bias:
            y += self.params["b"]
        return y.reshape(*x.shape[:-1], -1), DenseCache(x)

    def fast_backward(self, dy: Array, cache: DenseCache) -> tuple[Flow, Grads]:
        dx = None if self.may.skips_dx else product(rows(dy), self.params["W"].T).reshape(cache.x.shape)
        dW = product(rows(cache.x).T, rows(dy))
        return dx, {"W": dW, "b": channel_sums(dy)} if self.bias else {"W": dW}
