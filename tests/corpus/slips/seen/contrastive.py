"""The symmetric contrastive loss between paired image and text features."""

import numpy as np

TAU = 0.5


def unit(a):
    length = np.linalg.norm(a, axis=1, keepdims=True)
    return a / length, length


def unit_backward(g, u, length):
    along = (g * u).sum(axis=1, keepdims=True)
    return (g - along * u) / length


def pair_loss(images, texts):
    u, len_u = unit(images)
    v, len_v = unit(texts)
    e = np.exp(u @ v.T / TAU)
    by_row = e / e.sum(axis=1, keepdims=True)
    by_col = e / e.sum(axis=0, keepdims=True)
    value = -(np.log(np.diag(by_row)).mean() + np.log(np.diag(by_col)).mean()) / 2
    return value, (u, v, len_u, len_v, by_row, by_col)


def pair_loss_backward(g, cache):
    u, v, len_u, len_v, by_row, by_col = cache
    n = len(u)
    G = (by_row + by_col - 2 * np.eye(n)) / (2 * n)
    G = g * G / TAU
    gu = G @ v
    gv = G.T @ u
    g_images = unit_backward(gu, u, len_u)
    g_texts = unit_backward(gv, v, len_v)
    return g_images, g_texts


rng = np.random.default_rng(20)
CHECK = (pair_loss, pair_loss_backward, rng.normal(size=(4, 6)), rng.normal(size=(4, 6)))
SLIPS = [
    ("G = g * G / TAU", "G = g * G * TAU"),
    ("by_row + by_col - 2", "by_row + by_col.T - 2"),
    ("(g - along * u) / length", "(g - along * u) / length**2"),
]
