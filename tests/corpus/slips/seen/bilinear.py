"""A neural tensor layer: a bilinear form of two vectors, a linear term and a tanh."""

import numpy as np


def fwd(a, b, W, V):
    both = np.concatenate((a, b), axis=1)
    pre = np.einsum("ni,kij,nj->nk", a, W, b) + both @ V
    out = np.tanh(pre)
    return out, (a, b, W, V, both, out)


def backward(out_bar, residuals):
    a, b, W, V, both, out = residuals
    pre_bar = out_bar * (1.0 - np.square(out))
    W_bar = np.einsum("nk,ni,nj->kij", pre_bar, a, b)
    V_bar = np.matmul(both.T, pre_bar)
    both_bar = np.matmul(pre_bar, V.T)
    width = a.shape[1]
    a_bar = np.einsum("nk,kij,nj->ni", pre_bar, W, b) + both_bar[:, :width]
    b_bar = np.einsum("nk,kij,ni->nj", pre_bar, W, a) + both_bar[:, width:]
    return a_bar, b_bar, W_bar, V_bar


rng = np.random.default_rng(25)
CHECK = (fwd, backward, *(rng.normal(0, 0.5, s) for s in [(5, 3), (5, 3), (2, 3, 3), (6, 2)]))
SLIPS = [
    ('"nk,kij,ni->nj"', '"nk,kij,nj->ni"'),
    ("both_bar[:, width:]", "both_bar[:, :width]"),
    ("np.square(out)", "np.square(np.tanh(out))"),
]
