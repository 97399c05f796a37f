"""An LSTM through time, with one matrix for the four gates."""

import numpy as np
from scipy.special import expit

import minicaps as mc


class LSTM(mc.Layer):
    def __init__(self, W, b):
        self.params = {"W": W, "b": b}
        self.hidden = len(b) // 4

    def forward(self, X):
        h = c = np.zeros((X.shape[1], self.hidden))
        outputs, steps = [], []
        for x in X:
            joined = np.hstack([x, h])
            a_i, a_f, a_o, a_g = np.split(joined @ self.params["W"] + self.params["b"], 4, axis=1)
            i, f, o, g = expit(a_i), expit(a_f), expit(a_o), np.tanh(a_g)
            c_old, c = c, f * c + i * g
            h = o * np.tanh(c)
            outputs.append(h)
            steps.append((joined, i, f, o, g, c_old, c))
        return np.array(outputs), steps

    def backward(self, dH, steps):
        grads = {name: np.zeros_like(p) for name, p in self.params.items()}
        dX, dh_next, dc_next = [], 0, 0
        for t in reversed(range(len(steps))):
            joined, i, f, o, g, c_old, c = steps[t]
            dh = dH[t] + dh_next
            dc = dc_next + dh * o * (1 - np.tanh(c) ** 2)
            da_i = dc * g * i * (1 - i)
            da_f = dc * c_old * f * (1 - f)
            da_o = dh * np.tanh(c) * o * (1 - o)
            da_g = dc * i * (1 - g**2)
            da = np.concatenate([da_i, da_f, da_o, da_g], axis=1)
            grads["W"] += joined.T @ da
            grads["b"] += da.sum(0)
            djoined = da @ self.params["W"].T
            dX.append(djoined[:, : -self.hidden])
            dh_next = djoined[:, -self.hidden :]
            dc_next = f * dc
        return np.array(dX[::-1]), grads


rng = np.random.default_rng(7)
CHECK = (LSTM(rng.normal(0, 0.6, (8, 12)), rng.normal(0, 0.3, 12)), rng.normal(size=(4, 2, 5)))
SLIPS = [
    ("[da_i, da_f, da_o, da_g]", "[da_i, da_f, da_g, da_o]"),
    ("da_o = dh * np.tanh(c)", "da_o = dh * c"),
    ("np.array(dX[::-1])", "np.array(dX)"),
]
