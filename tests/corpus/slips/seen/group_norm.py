"""Group normalisation of images (N, C, H, W)."""

import numpy as np

GROUPS = 2


def forward(x, scale, shift):
    N, C = x.shape[:2]
    grouped = x.reshape(N, GROUPS, -1)
    mean = grouped.mean(axis=2, keepdims=True)
    var = grouped.var(axis=2, keepdims=True)
    z = ((grouped - mean) / np.sqrt(var + 1e-5)).reshape(x.shape)
    y = z * scale.reshape(1, C, 1, 1) + shift.reshape(1, C, 1, 1)
    return y, {"grouped": grouped, "mean": mean, "var": var, "z": z, "scale": scale}


def backward(d_y, c):
    m = c["grouped"].shape[2]
    d_shift = d_y.sum(axis=(0, 2, 3))
    d_scale = (d_y * c["z"]).sum(axis=(0, 2, 3))
    d_z = (d_y * c["scale"][None, :, None, None]).reshape(c["grouped"].shape)
    diff = c["grouped"] - c["mean"]
    d_var = np.sum(d_z * diff, axis=2, keepdims=True) * -0.5 * (c["var"] + 1e-5) ** -1.5
    d_mean = -np.sum(d_z, axis=2, keepdims=True) / np.sqrt(c["var"] + 1e-5)
    d_x = d_z / np.sqrt(c["var"] + 1e-5)
    d_x += d_var * 2 * diff / m
    d_x += d_mean / m
    return d_x.reshape(d_y.shape), d_scale, d_shift


rng = np.random.default_rng(4)
CHECK = (forward, backward, rng.normal(size=(3, 4, 2, 5)), rng.normal(size=4), rng.normal(size=4))
SLIPS = [
    ("** -1.5", "** -0.5"),
    ("d_var * 2 * diff / m", "d_var * 2 * diff / (m - 1)"),
    ('d_x = d_z / np.sqrt(c["var"] + 1e-5)', 'd_x = d_z / (c["var"] + 1e-5)'),
]
