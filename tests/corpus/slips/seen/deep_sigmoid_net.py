"""A sigmoid network with a squared error, on column vectors, with one delta for each layer."""

import numpy as np


def logistic(z):
    return 1.0 / (1.0 + np.exp(-z))


def logistic_gradient(z):
    return logistic(z) * (1 - logistic(z))


def cost(a0, w1, w2, w3, target):
    weights, activations, zs = [w1, w2, w3], [a0], []
    for w in weights:
        zs.append(w @ activations[-1])
        activations.append(logistic(zs[-1]))
    return 0.5 * np.sum((activations[-1] - target) ** 2) / a0.shape[1], (weights, activations, zs, target)


def cost_gradient(seed, memory):
    weights, activations, zs, target = memory
    m = target.shape[1]
    miss = seed * (activations[-1] - target) / m
    error = miss
    nablas = []
    for l in (2, 1, 0):
        delta = error * logistic_gradient(zs[l])
        nablas.insert(0, delta @ activations[l].T)
        error = weights[l].T @ delta
    return error, nablas[0], nablas[1], nablas[2], -miss


rng = np.random.default_rng(12)
CHECK = (cost, cost_gradient, *(rng.normal(size=s) for s in [(3, 5), (4, 3), (4, 4), (2, 4)]), rng.random((2, 5)))
SLIPS = [
    ("logistic_gradient(zs[l])", "logistic_gradient(activations[l + 1])"),
    ("logistic(z) * (1 - logistic(z))", "z * (1 - z)"),
    ("m = target.shape[1]", "m = len(target)"),
]
