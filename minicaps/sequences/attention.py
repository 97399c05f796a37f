"""Self-attention with several heads."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.nn.activations import OutputCache, Softmax
from minicaps.nn.checks import expect_steps, switch, whole
from minicaps.nn.dense import Dense
from minicaps.nn.layer import Cache, Grads, Layer, prefixed
from minicaps.nn.random import Seed, generator
from minicaps.nn.settings import Setting


class AttentionCache(NamedTuple):
    Q: Array  # (B, H, T, D), for H heads of D channels
    K: Array  # (B, H, T, D)
    V: Array  # (B, H, T, D)
    A: Array  # (B, H, T, T): how much each step, a row, takes from each step, a column
    qkv: Cache
    mix: Cache


class Attention(Layer):
    """softmax(Q Kᵀ/√D) V in each head: (B, T, width) -> (B, T, width). Derived in tutorials/18_attention.py.

    The dense layer `"qkv"` makes the queries, keys and values side by side, and `"mix"` mixes the joined heads. With
    `causal`, a step sees only itself and earlier steps.
    """

    causal = Setting(switch)
    _fixed = ("width", "heads")

    def __init__(self, width: int, heads: int, causal: bool = False, *, seed: Seed = None) -> None:
        self.width, self.heads, self.causal, rng = whole("width", width), whole("heads", heads), causal, generator(seed)
        if width % heads:
            raise ValueError(f"heads must divide the width, got {heads} heads for a width of {width}")
        self.children = {"qkv": Dense(width, 3 * width, seed=rng), "mix": Dense(width, width, seed=rng)}
        for dense in self.children.values():
            dense.params["W"] *= 0.5**0.5  # no ReLU follows, so a variance of 1/width keeps sizes

    def forward(self, x: Array, *, remember: Callable[..., Array] | None = None) -> tuple[Array, AttentionCache]:
        """When a text is written a token at a time, `remember(K, V)` puts those of the earlier steps before them."""
        expect_steps(self, x, self.width)
        xp = array_module(x)
        packed, qkv = self["qkv"].forward(x)                      # (B, T, 3 width)
        Q, K, V = map(self._split, xp.split(packed, 3, axis=2))
        if remember:
            K, V = remember(K, V)
        S = Q @ _t(K) / Q.shape[-1] ** 0.5                        # (B, H, T, T)
        if self.causal:
            T, N = S.shape[2:]
            S = xp.where(xp.tri(T, N, N - T, dtype=bool), S, S.dtype.type(-np.inf))
        A = Softmax()(S)
        y, mix = self["mix"].forward(_join(A @ V))
        return y, AttentionCache(Q, K, V, A, qkv, mix)

    def backward(self, dy: Array, cache: AttentionCache) -> tuple[Array, Grads]:
        Q, K, V, A, qkv, mix = cache
        djoined, of_mix = self["mix"].backward(dy, mix)
        dO = self._split(djoined)                                 # at O = A V
        dA, dV = dO @ _t(V), _t(A) @ dO
        dS, _ = Softmax().backward(dA, OutputCache(A))            # 0 wherever the mask made A zero
        dQ = dS @ K / Q.shape[-1] ** 0.5
        dK = _t(dS) @ Q / Q.shape[-1] ** 0.5
        dpacked = array_module(dy).concatenate([_join(dQ), _join(dK), _join(dV)], axis=2)
        dx, of_qkv = self["qkv"].backward(dpacked, qkv)
        return dx, prefixed("qkv", of_qkv) | prefixed("mix", of_mix)

    def _split(self, x: Array) -> Array:
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)  # (B, T, H D) -> (B, H, T, D)


def _join(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)            # (B, H, T, D) -> (B, T, H D)


def _t(x: Array) -> Array:
    return x.swapaxes(-1, -2)  # `.mT`, which CuPy 13 lacks
