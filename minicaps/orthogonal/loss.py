"""The orthogonality loss of Li and Li (2021)."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from minicaps.backend import Array, array_module
from minicaps.nn.checks import ShapeError, expect_shape, one_of
from minicaps.nn.layer import Grads
from minicaps.nn.losses import Loss


class OrthogonalityCache(NamedTuple):
    F: Array         # (B, S, n): a row for each branch; unit rows in the cosine form
    Z: Array         # (B, S, S): Z_st = ⟨f_s, f_t⟩, with a zero diagonal
    n: Array | None  # (B, S, 1): ‖f_s‖, in the cosine form


class OrthogonalityLoss(Loss):
    """J2: the mean of Z = ⟨f_s, f_t⟩ over the samples and the pairs in a tuple of features (B, n). It has no target.

    `form` is `"inner"` for Z, `"squared"` for Z², or `"cosine"` for Z/(‖f_s‖ ‖f_t‖), taken as 0 for a zero vector.
    Only features that are never negative, as after a ReLU, keep the first and the last at or above 0.
    Derived in tutorials/07_orthogonality.py.
    """

    def __init__(self, form: str = "inner") -> None:
        self.form = one_of("form", form, "inner", "squared", "cosine")

    def forward(self, features: Sequence[Array], target: None = None) -> tuple[Array, OrthogonalityCache]:
        self._check(features)
        xp = array_module(features[0])
        F, n = xp.stack(features, axis=1), None
        if self.form == "cosine":
            n = xp.sqrt((F * F).sum(axis=2, keepdims=True))
            F = F / (n + (n == 0))
        B, S, _ = F.shape
        Z = F @ F.swapaxes(1, 2) * (1 - xp.eye(S, dtype=F.dtype))     # holds every pair twice
        return (Z * Z if self.form == "squared" else Z).sum() / (B * S * (S - 1)), OrthogonalityCache(F, Z, n)

    def backward(self, dJ: Array, cache: OrthogonalityCache) -> tuple[tuple[Array, ...], Grads]:
        F, Z, n = cache
        xp, (B, S, _) = array_module(F), F.shape
        dZ = (2 * Z if self.form == "squared" else 1 - xp.eye(S, dtype=F.dtype)) * (dJ / (B * S * (S - 1)))
        dF = 2 * dZ @ F                                               # F is both factors of Z, and dZ is symmetric
        if n is not None:                                             # a unit vector cannot move along itself
            dF = (dF - F * (F * dF).sum(axis=2, keepdims=True)) * (n > 0) / (n + (n == 0))
        return tuple(dF[:, s] for s in range(S)), {}

    def _check(self, features: Sequence[Array]) -> None:
        if not isinstance(features, tuple | list) or len(features) < 2:
            raise ShapeError("OrthogonalityLoss expected a tuple of two or more feature arrays, one for each branch")
        expect_shape(self, features[0], "B", "n", what="features")
        for f in features[1:]:
            expect_shape(self, f, *features[0].shape, what="every branch's features to be, like the first's,")


def mean_cosine(features: Sequence[np.ndarray]) -> float:
    """The mean cosine over samples and pairs of branches, leaving out pairs with a zero vector (NaN if all are)."""
    cosines = []
    for f_s, f_t in combinations(features, 2):
        lengths = np.linalg.norm(f_s, axis=1) * np.linalg.norm(f_t, axis=1)
        cosines.append((f_s * f_t).sum(axis=1)[lengths > 0] / lengths[lengths > 0])
    joined = np.concatenate(cosines)
    return float(joined.mean()) if joined.size else float("nan")
