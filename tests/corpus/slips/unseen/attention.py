"""Scaled dot-product attention, one head."""

import numpy as np


def softmax(s):
    e = np.exp(s - s.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def softmax_backward(dp, p):
    inner = np.sum(dp * p, axis=-1, keepdims=True)
    return p * (dp - inner)


def attend(Q, K, V):
    S = Q @ K.T / np.sqrt(Q.shape[1])
    P = softmax(S)
    return P @ V, (Q, K, V, P)


def attend_backward(dO, cache):
    Q, K, V, P = cache
    dV = P.T @ dO
    dP = dO @ V.T
    dS = softmax_backward(dP, P)
    dS /= np.sqrt(Q.shape[1])
    dQ = dS @ K
    dK = dS.T @ Q
    return dQ, dK, dV


rng = np.random.default_rng(9)
CHECK = (attend, attend_backward, rng.normal(size=(4, 3)), rng.normal(size=(4, 3)), rng.normal(size=(4, 5)))
SLIPS = [
    ("dK = dS.T @ Q", "dK = dS @ Q"),
    ("dS /= np.sqrt(Q.shape[1])", "dS /= Q.shape[1]"),
    ("return p * (dp - inner)", "return p * (1 - p) * dp"),
]
