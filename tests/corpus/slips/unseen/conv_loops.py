"""A padded, strided convolution in plain loops, channels first."""

import numpy as np

STRIDE, PAD = 2, 1


def conv_forward(x, w, b):
    F, _, HH, WW = w.shape
    padded = np.pad(x, ((0, 0), (0, 0), (PAD, PAD), (PAD, PAD)))
    out = np.zeros((len(x), F, (padded.shape[2] - HH) // STRIDE + 1, (padded.shape[3] - WW) // STRIDE + 1))
    for n, f, i, j in np.ndindex(out.shape):
        patch = padded[n, :, i * STRIDE : i * STRIDE + HH, j * STRIDE : j * STRIDE + WW]
        out[n, f, i, j] = np.sum(patch * w[f]) + b[f]
    return out, (padded, w)


def conv_backward(dout, cache):
    padded, w = cache
    F, _, HH, WW = w.shape
    dpadded = np.zeros_like(padded)
    dw = np.zeros_like(w)
    db = np.zeros(F)
    for n in range(dout.shape[0]):
        for f in range(F):
            db[f] += dout[n, f].sum()
            for i in range(dout.shape[2]):
                for j in range(dout.shape[3]):
                    top, left = i * STRIDE, j * STRIDE
                    dw[f] += padded[n, :, top : top + HH, left : left + WW] * dout[n, f, i, j]
                    dpadded[n, :, top : top + HH, left : left + WW] += w[f] * dout[n, f, i, j]
    dx = dpadded[:, :, PAD:-PAD, PAD:-PAD]
    return dx, dw, db


rng = np.random.default_rng(13)
CHECK = (conv_forward, conv_backward, rng.normal(size=(2, 2, 3, 5)), rng.normal(size=(3, 2, 3, 3)), rng.normal(size=3))
SLIPS = [
    ("+= w[f] * dout", "+= w[f, :, ::-1, ::-1] * dout"),
    ("dpadded[:, :, PAD:-PAD, PAD:-PAD]", "dpadded[:, :, : -2 * PAD, : -2 * PAD]"),
    ("top, left = i * STRIDE, j * STRIDE", "top, left = i, j"),
]
