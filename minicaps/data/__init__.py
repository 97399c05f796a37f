"""Data sets and augmentation."""

from minicaps.data.augment import RandomShift
from minicaps.data.dataset import Dataset, split_indices
from minicaps.data.loading import load_dataset

__all__ = [
    "Dataset", "RandomShift", "load_dataset", "split_indices",
]
