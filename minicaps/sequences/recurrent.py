"""Layers with a state: (B, T, inputs) -> (B, T, outputs). Every sequence starts from a state of zeros."""

from typing import NamedTuple

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.nn.activations import Sigmoid
from minicaps.nn.checks import expect_steps, whole
from minicaps.nn.dense import rows
from minicaps.nn.layer import Grads, Layer
from minicaps.nn.random import Seed, generator, normal


class _Recurrent(Layer):
    """Each step begins as a dense layer on the input and the last state: z = x W + h U + b."""

    _gates = 1

    def __init__(self, inputs: int, outputs: int, *, seed: Seed = None) -> None:
        self.inputs, self.outputs, rng = whole("inputs", inputs), whole("outputs", outputs), generator(seed)
        self.params = {
            "W": normal(rng, (inputs, self._gates * outputs), inputs**-0.5),
            "U": normal(rng, (outputs, self._gates * outputs), outputs**-0.5),  # keeps a state's size
            "b": np.zeros(self._gates * outputs, np.float32),
        }

    def _from_inputs(self, x: Array) -> Array:
        expect_steps(self, x, self.inputs)
        return x @ self.params["W"] + self.params["b"]  # for all steps at once

    def _from_dz(self, dz: Array, x: Array, h: Array) -> tuple[Array, Grads]:
        """Every step used W, U and b, so their gradients sum over steps as well as samples."""
        dW, dU, db = rows(x).T @ rows(dz), rows(h[:, :-1]).T @ rows(dz), rows(dz).sum(axis=0)
        return dz @ self.params["W"].T, {"W": dW, "U": dU, "b": db}


class RNNCache(NamedTuple):
    x: Array  # (B, T, inputs)
    h: Array  # (B, T + 1, outputs): step t reads h[:, t], and makes h[:, t + 1]


class RNN(_Recurrent):
    """h = tanh(x W + h U + b) at each step. Derived in tutorials/17_through_time.py."""

    _fixed = ("inputs", "outputs")

    def forward(self, x: Array) -> tuple[Array, RNNCache]:
        xp, xW_b, U = array_module(x), self._from_inputs(x), self.params["U"]
        h = xp.zeros((len(x), x.shape[1] + 1, self.outputs), xW_b.dtype)
        for t in range(x.shape[1]):
            h[:, t + 1] = xp.tanh(xW_b[:, t] + h[:, t] @ U)
        return h[:, 1:], RNNCache(x, h)

    def backward(self, dy: Array, cache: RNNCache) -> tuple[Array, Grads]:
        xp, (x, h), U = array_module(dy), cache, self.params["U"]
        dz, dh = xp.zeros_like(h[:, 1:]), xp.zeros_like(h[:, 0])
        for t in reversed(range(x.shape[1])):
            dh = dh + dy[:, t]                     # the next step read this state, and it is an output
            dz[:, t] = dh * (1 - h[:, t + 1] ** 2)
            dh = dz[:, t] @ U.T
        return self._from_dz(dz, x, h)


class LSTMCache(NamedTuple):
    x: Array                        # (B, T, inputs)
    h: Array                        # (B, T + 1, outputs)
    steps: list[tuple[Array, ...]]  # i, f, g, o, the cell that came in, and tanh of the new one: each (B, outputs)


class LSTM(_Recurrent):
    """c = f c + i g and h = o tanh(c) at each step. Derived in tutorials/17_through_time.py.

    The gates are the four quarters of x W + h U + b, in the order i, f, g, o. g is a tanh, and the others sigmoids.
    """

    _gates, _fixed = 4, ("inputs", "outputs")

    def __init__(self, inputs: int, outputs: int, *, seed: Seed = None) -> None:
        super().__init__(inputs, outputs, seed=seed)
        self.params["b"][outputs:2 * outputs] = 1  # a new cell keeps most of what it holds

    def forward(self, x: Array) -> tuple[Array, LSTMCache]:
        xp, xW_b, U, sigmoid = array_module(x), self._from_inputs(x), self.params["U"], Sigmoid()
        h = xp.zeros((len(x), x.shape[1] + 1, self.outputs), xW_b.dtype)
        c, steps = xp.zeros_like(h[:, 0]), list[tuple[Array, ...]]()
        for t in range(x.shape[1]):
            z_i, z_f, z_g, z_o = xp.split(xW_b[:, t] + h[:, t] @ U, 4, axis=1)
            i, f, g, o = sigmoid(z_i), sigmoid(z_f), xp.tanh(z_g), sigmoid(z_o)
            c_before, c = c, f * c + i * g
            tanh_c = xp.tanh(c)
            h[:, t + 1] = o * tanh_c
            steps.append((i, f, g, o, c_before, tanh_c))
        return h[:, 1:], LSTMCache(x, h, steps)

    def backward(self, dy: Array, cache: LSTMCache) -> tuple[Array, Grads]:
        xp, (x, h, steps), U = array_module(dy), cache, self.params["U"]
        dz = xp.zeros((*x.shape[:2], 4 * self.outputs), h.dtype)
        dh = dc = xp.zeros_like(h[:, 0])
        for t in reversed(range(x.shape[1])):
            i, f, g, o, c_before, tanh_c = steps[t]
            dh = dh + dy[:, t]
            dc = dc + dh * o * (1 - tanh_c**2)     # the next step read this cell, and it made h
            dz_i = dc * g * i * (1 - i)
            dz_f = dc * c_before * f * (1 - f)
            dz_g = dc * i * (1 - g**2)
            dz_o = dh * tanh_c * o * (1 - o)
            dz[:, t] = xp.concatenate([dz_i, dz_f, dz_g, dz_o], axis=1)
            dh, dc = dz[:, t] @ U.T, dc * f        # the cell's path meets no matrix and no tanh
        return self._from_dz(dz, x, h)
