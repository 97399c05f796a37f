"""Causal self-attention with several heads."""

import numpy as np

import minicaps as mc


class CausalSelfAttention(mc.Layer):
    def __init__(self, w_qkv, w_out, n_head):
        self.params = {"w_qkv": w_qkv, "w_out": w_out}
        self.n_head = n_head

    def split(self, a):
        return a.reshape(*a.shape[:2], self.n_head, -1).transpose(0, 2, 1, 3)

    def merge(self, a):
        return a.transpose(0, 2, 1, 3).reshape(a.shape[0], a.shape[2], -1)

    def forward(self, x):
        q, k, v = (self.split(part) for part in np.split(x @ self.params["w_qkv"], 3, axis=-1))
        scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
        scores = np.where(np.tri(x.shape[1], dtype=bool), scores, -np.inf)
        att = np.exp(scores - scores.max(-1, keepdims=True))
        att /= att.sum(-1, keepdims=True)
        mixed = self.merge(att @ v)
        return mixed @ self.params["w_out"], (x, q, k, v, att, mixed)

    def backward(self, dout, cache):
        x, q, k, v, att, mixed = cache
        grads = {}
        grads["w_out"] = np.einsum("btc,btd->cd", mixed, dout)
        dheads = self.split(dout @ self.params["w_out"].T)
        datt = dheads @ v.swapaxes(-1, -2)
        dv = att.swapaxes(-1, -2) @ dheads
        dscores = att * (datt - (datt * att).sum(-1, keepdims=True))
        dscores = dscores * q.shape[-1] ** -0.5
        dq = dscores @ k
        dk = dscores.swapaxes(-1, -2) @ q
        dqkv = np.concatenate([self.merge(dq), self.merge(dk), self.merge(dv)], axis=-1)
        grads["w_qkv"] = np.einsum("btc,btd->cd", x, dqkv)
        return dqkv @ self.params["w_qkv"].T, grads


rng = np.random.default_rng(10)
CHECK = (CausalSelfAttention(rng.normal(0, 0.5, (5, 18)), rng.normal(0, 0.5, (6, 6)), 2), rng.normal(size=(2, 4, 5)))
SLIPS = [
    ("dscores * q.shape[-1] ** -0.5", "dscores * dout.shape[-1] ** -0.5"),
    ("dv = att.swapaxes(-1, -2) @ dheads", "dv = att @ dheads"),
    ("self.merge(dk)", "dk.reshape(dout.shape)"),
]
