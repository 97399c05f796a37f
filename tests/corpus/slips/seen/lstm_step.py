"""One step of an LSTM. The new hidden and cell states come out stacked."""

import numpy as np


def sigm(v):
    return 0.5 * (1 + np.tanh(v / 2))


def sigm_grad(s):
    return s * (1 - s)


def step_forward(x, prev_h, prev_c, Wx, Wh, b):
    H = prev_h.shape[1]
    act = np.dot(x, Wx) + np.dot(prev_h, Wh) + b
    keep, write, show = sigm(act[:, :H]), sigm(act[:, H : 2 * H]), sigm(act[:, 2 * H : 3 * H])
    new = np.tanh(act[:, 3 * H :])
    next_c = keep * prev_c + write * new
    squashed = np.tanh(next_c)
    return np.stack([show * squashed, next_c]), (x, prev_h, prev_c, Wx, Wh, keep, write, show, new, squashed)


def step_backward(upstream, cache):
    x, prev_h, prev_c, Wx, Wh, keep, write, show, new, squashed = cache
    dnext_h, dnext_c = upstream
    H = prev_h.shape[1]
    dcell = dnext_c + dnext_h * show * (1 - squashed**2)
    dact = np.empty((len(x), 4 * H))
    dact[:, :H] = dcell * prev_c * sigm_grad(keep)
    dact[:, H : 2 * H] = dcell * new * sigm_grad(write)
    dact[:, 2 * H : 3 * H] = dnext_h * squashed * sigm_grad(show)
    dact[:, 3 * H :] = dcell * write * (1 - new**2)
    dprev_c = dcell * keep
    dx = np.dot(dact, Wx.T)
    dprev_h = np.dot(dact, Wh.T)
    dWx = np.dot(x.T, dact)
    dWh = np.dot(prev_h.T, dact)
    return dx, dprev_h, dprev_c, dWx, dWh, np.sum(dact, axis=0)


rng = np.random.default_rng(8)
shapes = [(2, 5), (2, 3), (2, 3), (5, 12), (3, 12), 12]
CHECK = (step_forward, step_backward, *(rng.normal(0, 0.7, s) for s in shapes))
SLIPS = [
    ("return s * (1 - s)", "return sigm(s) * (1 - sigm(s))"),
    ("write * (1 - new**2)", "write * sigm_grad(new)"),
    ("(1 - squashed**2)", "(1 - squashed) ** 2"),
]
