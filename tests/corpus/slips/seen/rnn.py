"""A tanh RNN, back through time."""

import numpy as np


def rnn_forward(xs, h0, Wx, Wh, b):
    hs = [h0]
    for x in xs:
        hs.append(np.tanh(x.dot(Wx) + hs[-1].dot(Wh) + b))
    return np.stack(hs[1:]), (xs, hs, Wx, Wh)


def rnn_backward(dhs, cache):
    xs, hs, Wx, Wh = cache
    dxs = np.zeros_like(xs)
    dWx, dWh = np.zeros_like(Wx), np.zeros_like(Wh)
    db = np.zeros(Wh.shape[1])
    carry = np.zeros_like(hs[0])
    for t in reversed(range(len(xs))):
        dh = dhs[t] + carry
        draw = (1 - hs[t + 1] ** 2) * dh
        db += draw.sum(axis=0)
        dWx += xs[t].T.dot(draw)
        dWh += hs[t].T.dot(draw)
        dxs[t] = draw.dot(Wx.T)
        carry = draw.dot(Wh.T)
    return dxs, carry, dWx, dWh, db


rng = np.random.default_rng(5)
CHECK = (rnn_forward, rnn_backward, *(0.6 * rng.normal(size=s) for s in [(4, 2, 3), (2, 5), (3, 5), (5, 5), 5]))
SLIPS = [
    ("dWh += hs[t].T", "dWh += hs[t + 1].T"),
    ("(1 - hs[t + 1] ** 2)", "(1 - np.tanh(hs[t + 1]) ** 2)"),
    ("draw.dot(Wh.T)", "draw.dot(Wh)"),
]
