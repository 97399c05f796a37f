"""A learned blend of max and average pooling, with overlapping windows, in loops."""

import numpy as np

SIZE = 2


def pool_forward(A_prev, mix):
    m, height, width, channels = A_prev.shape
    A = np.zeros((m, height - SIZE + 1, width - SIZE + 1, channels))
    for h in range(A.shape[1]):
        for w in range(A.shape[2]):
            window = A_prev[:, h : h + SIZE, w : w + SIZE]
            A[:, h, w] = mix * window.max(axis=(1, 2)) + (1 - mix) * window.mean(axis=(1, 2))
    return A, (A_prev, mix)


def pool_backward(dA, cache):
    A_prev, mix = cache
    dA_prev = np.zeros(A_prev.shape)
    dmix = np.zeros(mix.shape)
    for i in range(dA.shape[0]):
        for h in range(dA.shape[1]):
            for w in range(dA.shape[2]):
                for c in range(dA.shape[3]):
                    window = A_prev[i, h : h + SIZE, w : w + SIZE, c]
                    mask = window == np.max(window)
                    share = mix[c] * mask + (1 - mix[c]) / SIZE**2
                    dA_prev[i, h : h + SIZE, w : w + SIZE, c] += share * dA[i, h, w, c]
                    dmix[c] += (window.max() - window.mean()) * dA[i, h, w, c]
    return dA_prev, dmix


rng = np.random.default_rng(14)
CHECK = (pool_forward, pool_backward, rng.normal(size=(2, 3, 4, 2)), rng.uniform(0.2, 0.8, 2))
SLIPS = [
    ("mask = window == np.max(window)", "mask = window == np.max(A_prev)"),
    ("/ SIZE**2", "/ SIZE"),
    ("range(dA.shape[2])", "range(dA.shape[2] - 1)"),
]
