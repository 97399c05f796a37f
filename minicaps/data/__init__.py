"""Data sets and augmentation."""

from minicaps.data.augment import RandomCrop, RandomShift
from minicaps.data.dataset import Dataset, split_indices
from minicaps.data.loading import load_dataset
from minicaps.pictures import PictureFiles, PictureFormat

__all__ = ["Dataset", "PictureFiles", "PictureFormat", "RandomCrop", "RandomShift", "load_dataset", "split_indices"]
