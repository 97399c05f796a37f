"""Augmentations for `fit`: each takes a batch of images and a generator, and returns a new batch."""

from dataclasses import dataclass

import numpy as np

from minicaps.nn.checks import expect_shape, whole


@dataclass(frozen=True)
class RandomShift:
    """Move each image by its own whole number of pixels, up to `pixels` each way, filling with zeros."""

    pixels: int = 2

    def __call__(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        expect_shape(self, images, "B", "H", "W", "C")
        (B, H, W, _), p = images.shape, whole("pixels", self.pixels, 0)
        padded = np.pad(images, [(0, 0), (p, p), (p, p), (0, 0)])
        crops = np.lib.stride_tricks.sliding_window_view(padded, (H, W), axis=(1, 2))  # (B, 2p+1, 2p+1, C, H, W)
        top, left = rng.integers(2 * p + 1, size=(2, B))
        return np.ascontiguousarray(crops[np.arange(B), top, left].transpose(0, 2, 3, 1))


@dataclass(frozen=True)
class RandomCrop:
    """Cut a square of `size` pixels from a random place in each image, and mirror half of them left to right."""

    size: int
    mirror: bool = True

    def __call__(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        expect_shape(self, images, "B", "H", "W", "C")
        (B, H, W, _), size = images.shape, whole("size", self.size)
        if size > min(H, W):
            raise ValueError(f"RandomCrop cannot cut {size}×{size} pixels from images of {H}×{W}")
        tops, lefts = rng.integers(H - size + 1, size=B), rng.integers(W - size + 1, size=B)
        crops = np.stack([x[i:i + size, j:j + size] for x, i, j in zip(images, tops, lefts, strict=True)])
        mirrored = self.mirror & (rng.random(B) < 0.5)
        crops[mirrored] = crops[mirrored, :, ::-1]
        return crops
