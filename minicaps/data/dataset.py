"""A labelled data set with its training and test parts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Dataset(NamedTuple):
    """Images are float32 (N, H, W, C) from 0 to 1, table rows are (N, features), and labels index `classes`."""

    x_train: Any
    labels_train: np.ndarray
    x_test: Any
    labels_test: np.ndarray
    classes: tuple[str, ...]


def split_indices(labels: np.ndarray, held_out: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Indices to keep, and `held_out` others, with each class in both as near to its share as can be."""
    rng = np.random.default_rng(seed)
    place = np.empty(len(labels))  # each class spread evenly over (0, 1), in random order
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        place[members] = (np.arange(len(members)) + 0.5) / len(members) if len(members) > 1 else 1
    order = np.lexsort((rng.random(len(labels)), place))
    return np.sort(order[held_out:]), np.sort(order[:held_out])


def split(x: Any, labels: np.ndarray, classes: Sequence[str], test_share: float, seed: int = 0) -> Dataset:
    """A stratified split of data that came without one."""
    train, test = split_indices(labels, max(1, round(test_share * len(labels))), seed)
    return Dataset(x[train], labels[train], x[test], labels[test], tuple(classes))
