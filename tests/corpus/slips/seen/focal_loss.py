"""The binary focal loss, from logits."""

import numpy as np

ALPHA, GAMMA = 0.25, 2.5


def focal(logits, labels):
    p = 1 / (1 + np.exp(-logits))
    pt = np.where(labels == 1, p, 1 - p)
    weight = np.where(labels == 1, ALPHA, 1 - ALPHA)
    return np.mean(-weight * (1 - pt) ** GAMMA * np.log(pt)), (p, pt, weight, labels)


def focal_grad(dL, cache):
    p, pt, weight, labels = cache
    term1 = GAMMA * (1 - pt) ** (GAMMA - 1) * np.log(pt)
    term2 = (1 - pt) ** GAMMA / pt
    dL_dpt = dL * weight * (term1 - term2) / pt.size
    dpt_dp = 2 * labels - 1
    dp_dz = p * (1 - p)
    return dL_dpt * dpt_dp * dp_dz


rng = np.random.default_rng(19)
CHECK = (focal, focal_grad, rng.normal(size=(4, 3)), rng.integers(2, size=(4, 3)))
SLIPS = [
    ("** (GAMMA - 1)", "** GAMMA"),
    ("/ pt.size", "/ len(pt)"),
    ("dpt_dp = 2 * labels - 1", "dpt_dp = labels"),
]
