import gzip
import struct

import numpy as np

import minicaps as mc
from minicaps.checking.copies import leaves, rebuilt


def close(actual, expected, tolerance=1e-6):
    actual, expected = mc.to_host(actual), mc.to_host(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def each(function, x):
    """`function` of an array, or of every array in a tuple."""
    return rebuilt(x, (function(part) for part in leaves(x)))


def randomized(layer, rng):
    """In float64, with parameters that hide nothing."""
    for array in layer.astype(np.float64).params.values():
        array[...] = rng.standard_normal(array.shape) / 2
    return layer


def tiny_capsnet(input_shape=(8, 8, 1), classes=10, **settings):
    sizes = {"maps": 8, "kernel": 3, "primary_types": 2, "primary_kernel": 3, "dimensions": 6, "decoder": (16,)}
    return mc.CapsNet(input_shape, classes, **(sizes | settings))


def idx_bytes(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def write_idx_folder(folder, side=9, classes=3, samples=30):
    """Pictures whose class is the row that is lit."""
    folder.mkdir(parents=True, exist_ok=True)
    labels = np.arange(samples) % classes
    images = np.zeros((samples, side, side))
    images[np.arange(samples), 2 * labels] = 255
    for part in ("train", "t10k"):
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(images)))
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx_bytes(labels)))
    return folder
