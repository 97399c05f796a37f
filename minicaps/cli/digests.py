"""Knowing a model's training samples again, in whatever order or form of file they come."""

import base64
import hashlib
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

import minicaps as mc
from minicaps.data.reading import warn

_BYTES = 6           # two of 100,000 samples share a digest in one set of 50,000
_MOST = 4_000_000    # in each of two lists; a safetensors header holds 100 MB


def digests(x: Any, labels: np.ndarray, classes: Sequence[str]) -> list[bytes]:
    """Of each sample with its class's name. A picture file's is of its bytes."""
    contents = (path.read_bytes() for path in x.paths) if isinstance(x, mc.PictureFiles) else (s.tobytes() for s in x)
    names = [ascii(name).encode() for name in classes]
    return [
        hashlib.blake2b(names[label] + content, digest_size=_BYTES).digest()
        for content, label in zip(contents, labels, strict=True)
    ]


def packed(train: list[bytes], test: list[bytes], before: dict[str, str]) -> dict[str, str]:
    """`before` is the record of the model that this one goes on from, or empty."""
    earlier = sorted({*unpacked(before, "train"), *unpacked(before, "earlier")} - set(train))
    ours, theirs = (base64.b64encode(b"".join(each[:_MOST])).decode() for each in (train, earlier))
    return {"train": ours, "earlier": theirs, "whole": of_whole(train + test)}


def unpacked(record: dict[str, str], part: str) -> Counter[bytes]:
    joined = base64.b64decode(record.get(part, ""))
    return Counter(joined[start:start + _BYTES] for start in range(0, len(joined), _BYTES))


def warn_of_earlier_training(record: dict[str, str], test: list[bytes]) -> None:
    if count := sum(map(unpacked(record, "earlier").__contains__, test)):
        warn(
            f"the model that --weights named was trained on {count:,} of the {len(test):,} test samples, so the scores "
            "flatter. Use its --seed, or data with a test part of its own."
        )


def of_whole(samples: list[bytes]) -> str:
    return hashlib.blake2b(b"".join(sorted(samples)), digest_size=16).hexdigest()


def of_labels(data: mc.Dataset) -> int:
    """By this, a model whose digests were deleted still knows its training data."""
    return zlib.crc32(np.concatenate([data.labels_train, data.labels_test]).astype(np.int64).tobytes())
