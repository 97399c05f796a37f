"""Samples that are computed once and kept on disk, so that memory does not grow with their number."""

import tempfile
from collections.abc import Iterable
from math import prod
from pathlib import Path

import numpy as np


class StoredSamples:
    """Stands in for a float32 array. Its file, in `folder`, has no name and goes when the process ends."""

    def __init__(self, batches: Iterable[np.ndarray], folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.shape: tuple[int, ...] = (0,)
        for batch in batches:
            self._file.write(np.asarray(batch, np.float32).tobytes())
            self.shape = (len(self) + len(batch), *batch.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        batch: np.ndarray = np.empty((len(indices), *self.shape[1:]), np.float32)
        for sample, index in zip(batch, indices, strict=True):
            self._file.seek(4 * prod(sample.shape) * int(index))
            self._file.readinto(sample)
        return batch
