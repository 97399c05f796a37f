"""Layer normalisation over the last axis, with the input's gradient in one formula."""

import numpy as np


def ln(x, w, b):
    centred = x - x.mean(-1, keepdims=True)
    rstd = (centred.var(-1, keepdims=True) + 1e-5) ** -0.5
    norm = centred * rstd
    return norm * w + b, (norm, rstd, w)


def ln_grad(g, saved):
    norm, rstd, w = saved
    C = g.shape[-1]
    gw = g * w
    gx = rstd / C * (C * gw - gw.sum(-1, keepdims=True) - norm * (gw * norm).sum(-1, keepdims=True))
    return gx, (g * norm).sum((0, 1)), g.sum((0, 1))


rng = np.random.default_rng(2)
CHECK = (ln, ln_grad, rng.normal(size=(2, 3, 5)), rng.normal(size=5), rng.normal(size=5))
SLIPS = [
    ("C = g.shape[-1]", "C = len(g)"),
    ("gw - gw.sum(-1, keepdims=True)", "gw - gw.mean(-1, keepdims=True)"),
    ("(g * norm).sum((0, 1))", "(g * norm).mean((0, 1))"),
]
