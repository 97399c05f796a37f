"""Radial basis features with a learned centre and log-width for each unit."""

from types import SimpleNamespace

import numpy as np


def rbf(points, centres, log_width):
    s = SimpleNamespace()
    s.offset = points[:, None, :] - centres[None, :, :]
    s.dist2 = (s.offset**2).sum(axis=2)
    s.precision = np.exp(-2 * log_width)
    s.phi = np.exp(-0.5 * s.dist2 * s.precision)
    return s.phi, s


def rbf_gradients(sensitivity, s):
    tmp = sensitivity * s.phi
    a = -0.5 * tmp * s.precision
    b = -0.5 * (tmp * s.dist2).sum(axis=0)
    tmp = 2 * a[:, :, None] * s.offset
    result = [tmp.sum(axis=1)]
    result.append(-tmp.sum(axis=0))
    result.append(-2 * b * s.precision)
    return tuple(result)


rng = np.random.default_rng(30)
CHECK = (rbf, rbf_gradients, rng.normal(size=(5, 2)), rng.normal(size=(4, 2)), rng.normal(0.2, 0.3, 4))
SLIPS = [
    ("-2 * b * s.precision", "-2 * b * s.precision**1.5"),
    ("a[:, :, None] * s.offset", "a[:, :, None] * np.abs(s.offset)"),
    ("tmp = sensitivity * s.phi", "tmp = sensitivity * np.exp(s.phi)"),
]
