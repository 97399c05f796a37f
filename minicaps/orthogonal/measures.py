"""Whether branches really are orthogonal, or only dead or small."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from minicaps.backend import Array, array_module

DEAD_SHARE = 0.95


class DeadBranchWarning(UserWarning):
    """A branch is all zero on more than 95% of the samples."""


def inner_products(features: Sequence[Array]) -> Array:
    """(B, S, S): ⟨f_s, f_t⟩, and 0 between features of unequal length."""
    xp = array_module(features[0])
    rows = [[(f * g).sum(axis=1) if f.shape == g.shape else 0 * f[:, 0] for g in features] for f in features]
    return xp.stack([xp.stack(row, axis=1) for row in rows], axis=1)


def summarize(Z: np.ndarray, groups: Sequence[Sequence[int]]) -> dict[str, float]:
    """From `inner_products` on the host."""
    lengths = np.sqrt(Z.diagonal(axis1=1, axis2=2).astype(np.float64))
    s, t = np.array([pair for group in groups for pair in combinations(group, 2)]).T
    both = lengths[:, s] * lengths[:, t]
    cosines = Z[:, s, t][both > 0] / both[both > 0]
    return {
        "feature_cosine": float(cosines.mean()) if cosines.size else float("nan"),
        "dead_branches": int(((lengths == 0).mean(axis=0) > DEAD_SHARE).sum()),
        "shortest_branch": float(lengths.mean(axis=0).min()),
    }


def mean_cosine(features: Sequence[np.ndarray]) -> float:
    """The mean cosine over samples and pairs of branches, leaving out pairs with a zero vector (NaN if all are)."""
    if len(features) < 2 or len({np.shape(f) for f in features}) > 1:
        raise ValueError(f"expected two or more feature arrays of one shape, got {[np.shape(f) for f in features]}")
    return summarize(inner_products(features), [range(len(features))])["feature_cosine"]
