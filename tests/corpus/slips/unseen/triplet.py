"""The triplet loss with Euclidean distances."""

import numpy as np


def triplet_forward(anchor, positive, negative, margin=0.2):
    d_pos = np.sqrt(((anchor - positive) ** 2).sum(1))
    d_neg = np.sqrt(((anchor - negative) ** 2).sum(1))
    hinge = np.maximum(d_pos - d_neg + margin, 0)
    return hinge.mean(), (anchor, positive, negative, d_pos, d_neg, hinge)


def triplet_backward(top_diff, cache):
    anchor, positive, negative, d_pos, d_neg, hinge = cache
    active = (hinge > 0).astype(float)
    coeff = top_diff * active[:, np.newaxis] / len(hinge)
    pull = (anchor - positive) / d_pos[:, np.newaxis]
    push = (anchor - negative) / d_neg[:, np.newaxis]
    anchor_diff = coeff * (pull - push)
    positive_diff = -coeff * pull
    negative_diff = coeff * push
    return anchor_diff, positive_diff, negative_diff


rng = np.random.default_rng(31)
CHECK = (triplet_forward, triplet_backward, *rng.normal(size=(3, 7, 4)))
SLIPS = [
    ("(hinge > 0)", "(hinge >= 0)"),
    ("/ len(hinge)", "/ active.sum()"),
    ("pull = (anchor - positive) / d_pos[:, np.newaxis]", "pull = 2 * (anchor - positive)"),
]
