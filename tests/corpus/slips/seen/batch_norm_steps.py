"""Batch normalisation, one node of the graph at a time."""

import numpy as np


def batchnorm_forward(x, gamma, beta, eps=1e-5):
    N = x.shape[0]
    mu = np.sum(x, axis=0) / N
    xmu = x - mu
    sq = xmu**2
    var = np.sum(sq, axis=0) / N
    std = np.sqrt(var + eps)
    istd = 1.0 / std
    xhat = xmu * istd
    out = gamma * xhat + beta
    return out, (xhat, gamma, xmu, istd, std)


def batchnorm_backward(dout, cache):
    xhat, gamma, xmu, istd, std = cache
    N, D = dout.shape
    dbeta = np.sum(dout, axis=0)
    dgamma = np.sum(dout * xhat, axis=0)
    dxhat = dout * gamma
    distd = np.sum(dxhat * xmu, axis=0)
    dxmu1 = dxhat * istd
    dstd = -distd / std**2
    dvar = 0.5 * dstd / std
    dsq = np.ones((N, D)) * dvar / N
    dxmu2 = 2 * xmu * dsq
    dx1 = dxmu1 + dxmu2
    dmu = -np.sum(dx1, axis=0)
    dx2 = np.ones((N, D)) * dmu / N
    dx = dx1 + dx2
    return dx, dgamma, dbeta


rng = np.random.default_rng(1)
CHECK = (batchnorm_forward, batchnorm_backward, rng.normal(1, 2, (6, 4)), rng.normal(size=4), rng.normal(size=4))
SLIPS = [
    ("0.5 * dstd / std", "0.5 * dstd / np.sqrt(std)"),
    ("dmu = -np.sum(dx1, axis=0)", "dmu = -np.mean(dx1, axis=0)"),
    ("-distd / std**2", "-distd / std"),
]
