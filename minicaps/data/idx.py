"""IDX, the format of MNIST: two zero bytes, a type, the number of axes, their sizes, then the values."""

import gzip
import re
import zlib
from math import prod
from pathlib import Path

import numpy as np

from minicaps.data.dataset import Dataset

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Path) -> np.ndarray:
    """One IDX file, gzipped or not."""
    content = path.read_bytes()
    if content[:2] == b"\x1f\x8b":  # browsers unzip these and keep the name
        try:
            content = gzip.decompress(content)
        except (EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{path} is cut off or damaged: {error}") from error
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _DTYPES or len(content) < 4 + 4 * content[3]:
        raise ValueError(f"{path} is not an IDX file")
    dtype, start = np.dtype(_DTYPES[content[2]]), 4 + 4 * content[3]
    shape = np.frombuffer(content[4:start], ">u4").tolist()
    if (claimed := prod(shape) * dtype.itemsize) != len(content) - start:
        raise ValueError(
            f"{path}: its header claims shape {tuple(shape)}, or {claimed:,} bytes, "
            f"but it holds {len(content) - start:,}"
        )
    return np.frombuffer(content, dtype, offset=start).reshape(shape)


def idx_files(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.is_file() and re.search(r"^[^.].*[-._]idx\d", p.name.lower()))


def load_idx_folder(folder: Path, classes: tuple[str, ...] | None = None) -> Dataset:
    """Four files named as MNIST's are: train or t10k (or test), then images or labels."""
    x_train, labels_train = _part(folder, "train")
    x_test, labels_test = _part(folder, "t10k|test")
    if x_train.shape[1:] != x_test.shape[1:]:
        raise ValueError(f"{folder}: training images are {x_train.shape[1:]} and test images {x_test.shape[1:]}")
    names = classes or tuple(str(label) for label in range(max(labels_train.max(), labels_test.max()) + 1))
    return Dataset(x_train, labels_train, x_test, labels_test, names)


def _part(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    images_file, labels_file = _find(folder, part, "images"), _find(folder, part, "labels")
    images, labels = read_idx(images_file), read_idx(labels_file)
    if images.ndim not in (3, 4) or len(images) == 0:
        raise ValueError(f"{images_file}: expected images (N, H, W) or (N, H, W, C), got shape {images.shape}")
    if labels.shape != (len(images),):
        raise ValueError(f"{labels_file}: expected a label for each of {len(images)} images, got shape {labels.shape}")
    if labels.dtype.kind == "f" or labels.min() < 0 or int(labels.max()) >= 2**16:
        raise ValueError(
            f"{labels_file}: expected whole numbers from 0 to 65,535, got {labels.dtype} from {labels.min()} "
            f"to {labels.max()}"
        )
    x = images.astype(np.float32).reshape(*images.shape[:3], -1)
    if images.dtype.kind != "f":
        x /= 255
    return x, labels.astype(np.int64)


def _find(folder: Path, part: str, kind: str) -> Path:
    found = [p for p in idx_files(folder) if re.search(rf"({part})[-._]{kind}", p.name.lower())]
    if not found:
        example = f"{part.split('|')[0]}-{kind}-idx{3 if kind == 'images' else 1}-ubyte"
        raise FileNotFoundError(f"{folder} has no file like {example} or {example}.gz")
    if len({re.sub(r"\.gz$|[-._]", "", p.name.lower()) for p in found}) > 1:
        raise ValueError(f"{folder} holds more than one set ({', '.join(p.name for p in found)}); give each a folder")
    return found[0]
