"""A GRU over a batch of sequences (B, T, D). It returns the last state."""

import numpy as np


def sigmoid(a):
    return 1 / (1 + np.exp(-a))


def gru(x, W, U):
    h, tape = np.zeros((len(x), U.shape[1])), []
    for t in range(x.shape[1]):
        z = sigmoid(x[:, t] @ W[0] + h @ U[0])
        r = sigmoid(x[:, t] @ W[1] + h @ U[1])
        cand = np.tanh(x[:, t] @ W[2] + (r * h) @ U[2])
        tape.append((h, z, r, cand))
        h = (1 - z) * h + z * cand
    return h, (x, W, U, tape)


def gru_backward(h_grad, cache):
    x, W, U, tape = cache
    x_grad, W_grad, U_grad = np.zeros(x.shape), np.zeros(W.shape), np.zeros(U.shape)
    for t in range(len(tape) - 1, -1, -1):
        h_prev, z, r, cand = tape[t]
        cand_grad = h_grad * z * (1 - cand * cand)
        z_grad = h_grad * (cand - h_prev) * z * (1 - z)
        rh_grad = cand_grad @ U[2].T
        r_grad = rh_grad * h_prev * r * (1 - r)
        for k, gate_grad in enumerate([z_grad, r_grad, cand_grad]):
            W_grad[k] += x[:, t].T @ gate_grad
            x_grad[:, t] += gate_grad @ W[k].T
        U_grad[0] += h_prev.T @ z_grad
        U_grad[1] += h_prev.T @ r_grad
        U_grad[2] += (r * h_prev).T @ cand_grad
        h_grad = h_grad * (1 - z) + rh_grad * r + z_grad @ U[0].T + r_grad @ U[1].T
    return x_grad, W_grad, U_grad


rng = np.random.default_rng(6)
CHECK = (gru, gru_backward, rng.normal(size=(2, 3, 5)), rng.normal(0, 0.5, (3, 5, 4)), rng.normal(0, 0.5, (3, 4, 4)))
SLIPS = [
    ("range(len(tape) - 1, -1, -1)", "range(len(tape) - 1, 0, -1)"),
    ("rh_grad = cand_grad @ U[2].T", "rh_grad = cand_grad @ U[1].T"),
    ("(1 - cand * cand)", "cand * (1 - cand)"),
]
