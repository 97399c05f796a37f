"""IDX, the format of MNIST: two zero bytes, a type, the number of axes, their sizes, then the values."""

import gzip
import os
import re
import zlib
from math import prod
from pathlib import Path

import numpy as np

from minicaps.data.dataset import Dataset
from minicaps.data.pixels import as_samples, require_room
from minicaps.data.reading import Reading

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Path) -> np.ndarray:
    """One IDX file, gzipped or not."""
    with path.open("rb") as file:
        is_zipped = file.read(2) == b"\x1f\x8b"  # browsers unzip these and keep the name
    try:
        with gzip.open(path) if is_zipped else path.open("rb") as file:
            start = file.read(4)
            sizes = file.read(4 * start[3]) if len(start) == 4 else b""
            if len(start) < 4 or start[:2] != b"\0\0" or start[2] not in _DTYPES or len(sizes) < 4 * start[3]:
                raise ValueError(f"{path} is not an IDX file")
            dtype, shape = np.dtype(_DTYPES[start[2]]), tuple(np.frombuffer(sizes, ">u4").tolist())
            claimed, held = prod(shape) * dtype.itemsize, file.seek(0, os.SEEK_END) - 4 - len(sizes)
            if claimed != held:
                raise ValueError(f"{path}: its header claims {shape}, or {claimed:,} bytes, but it holds {held:,}")
            require_room(path, (shape, dtype))
            file.seek(4 + len(sizes))
            return np.frombuffer(file.read(), dtype).reshape(shape)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is cut off or damaged: {error}") from error


def idx_files(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.is_file() and re.search(r"^[^.].*[-._]idx\d", p.name.lower()))


def load_idx_folder(folder: Path, reading: Reading, classes: tuple[str, ...] | None = None) -> Dataset:
    """Four files named as MNIST's are: train or t10k (or test), then images or labels."""
    (train, labels_train), (test, labels_test) = _part(folder, "train"), _part(folder, "t10k|test")
    are_bytes = train.dtype.kind != "f" and 1 < max(train.max(), test.max()) <= 255
    usual = 255 if are_bytes else None
    if reading.earlier and not {"kind", "white"} & reading.earlier.keys():  # a model that states no white
        usual = 1 if train.dtype.kind == "f" else 255
    x, layout = as_samples(folder, [train, test], reading, "idx", usual)
    names = classes or tuple(str(label) for label in range(max(labels_train.max(), labels_test.max()) + 1))
    reading.account |= {"data": "IDX files", "test": "the test files"}
    return Dataset(x[:len(train)], labels_train, x[len(train):], labels_test, names, layout)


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
    return images, labels.astype(np.int64)


def _find(folder: Path, part: str, kind: str) -> Path:
    found = [p for p in idx_files(folder) if re.search(rf"({part})[-._]{kind}", p.name.lower())]
    if not found:
        example = f"{part.split('|')[0]}-{kind}-idx{3 if kind == 'images' else 1}-ubyte"
        raise FileNotFoundError(f"{folder} has no file like {example} or {example}.gz")
    if len({re.sub(r"\.gz$|[-._]", "", p.name.lower()) for p in found}) > 1:
        raise ValueError(f"{folder} holds more than one set ({', '.join(p.name for p in found)}); give each a folder")
    return found[0]
