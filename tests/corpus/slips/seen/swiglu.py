"""A SwiGLU feed-forward block. Its backward pass recomputes the activations."""

import numpy as np


def silu(u):
    return u / (1 + np.exp(-u))


def silu_grad(u):
    s = 1 / (1 + np.exp(-u))
    return s + u * s * (1 - s)


def ffn(x, w_gate, w_up, w_down):
    return (silu(x @ w_gate) * (x @ w_up)) @ w_down, (x, w_gate, w_up, w_down)


def ffn_backward(dy, inputs):
    x, w_gate, w_up, w_down = inputs
    gate = x @ w_gate
    up = x @ w_up
    act = silu(gate)
    dw_down = (act * up).T @ dy
    dprod = dy @ w_down.T
    dup = dprod * act
    dgate = dprod * up * silu_grad(gate)
    dx = dgate @ w_gate.T
    dx += dup @ w_up.T
    return dx, x.T @ dgate, x.T @ dup, dw_down


rng = np.random.default_rng(18)
CHECK = (ffn, ffn_backward, *(rng.normal(0, 0.8, s) for s in [(3, 4), (4, 6), (4, 6), (6, 4)]))
SLIPS = [
    ("return s + u * s * (1 - s)", "return s * (1 - s)"),
    ("silu_grad(gate)", "silu_grad(act)"),
    ("act = silu(gate)", "act = np.maximum(gate, 0)"),
]
