"""Picture files as arrays, read a batch at a time."""

import os
import warnings
from _thread import start_new_thread
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from minicaps.files import FilePath
from minicaps.nn.checks import one_of, sizes
from minicaps.nn.memory import require

SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".tga",
    ".pnm", ".pgm", ".ppm", ".pbm",
)
UNREADABLE = (".heic", ".heif", ".jxl", ".svg", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raw")
_MOST_READERS = 8  # part of each reading holds the interpreter's lock, which the step needs too
_ORIENTATION = 0x0112
_TURNS = dict(enumerate(
    ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90"), 2
))


@dataclass(frozen=True)
class PictureFormat:
    """How a file becomes an array of `shape` (H, W, C), with values from 0 to 1.

    The whole picture is resized to H×W. With `short_side` it keeps its proportions: it is resized until its shorter
    side has that many pixels, and its middle is cut out. `white` is the value that becomes 1 in a greyscale file of
    more than 8 bits; `load_dataset` decides it for the whole set.
    """

    shape: tuple[int, ...]
    short_side: int | None = None
    resample: str = "bilinear"
    white: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", sizes("shape", self.shape, 3))
        one_of("the number of channels that a picture file can fill", self.shape[2], 1, 3)
        one_of("resample", self.resample, "bilinear", "bicubic")
        if self.white is not None and not 0 < self.white < float("inf"):
            raise ValueError(f"white must be a number above 0, got {self.white!r}")

    def read(self, path: FilePath) -> np.ndarray:
        from PIL import Image

        (H, W, C), resample = self.shape, Image.Resampling[self.resample.upper()]
        picture = upright(path, "L" if C == 1 else "RGB", self.white)
        if self.short_side is None:
            picture = picture.resize((W, H), resample)
        else:
            w, h = (side * self.short_side // min(picture.size) for side in picture.size)
            left, top = round((w - W) / 2), round((h - H) / 2)
            picture = picture.resize((w, h), resample).crop((left, top, left + W, top + H))
        return np.broadcast_to(np.asarray(picture, np.float32).reshape(H, W, -1), self.shape) / 255


class PictureFiles:
    """Stands in for an array (N, H, W, C). Indexing reads those files, so memory does not grow with N."""

    ndim = 4

    def __init__(self, paths: Sequence[FilePath], format: PictureFormat) -> None:
        self.paths, self.format = [Path(path) for path in paths], format
        self.shape = (len(self.paths), *format.shape)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, indices: Any) -> np.ndarray:
        chosen = np.arange(len(self))[indices]
        pictures = [self.format.read(self.paths[i]) for i in chosen.flat]
        return np.array(pictures, np.float32).reshape(*chosen.shape, *self.format.shape)

    def subset(self, indices: np.ndarray) -> "PictureFiles":
        """Some of the files, still unread."""
        return PictureFiles([self.paths[i] for i in indices], self.format)

    def _read_ahead(self, parts: list[np.ndarray], cores_are_idle: bool) -> Iterator[np.ndarray]:
        """Each part's pictures, decoded while the caller works on the part before. Only queues are safe from Ctrl-C."""
        if type(self) is not PictureFiles or type(self.format) is not PictureFormat:  # it may not be safe in a thread
            yield from (self[part] for part in parts)
            return
        jobs, is_wanted = SimpleQueue[Any](), True

        def serve() -> None:
            for path, answer in iter(jobs.get, None):
                try:
                    answer.put(self.format.read(path) if is_wanted else None)
                except Exception as error:
                    answer.put(error)
            jobs.put(None)  # for the next thread

        def ask(part: np.ndarray) -> list[SimpleQueue[Any]]:
            answers = [SimpleQueue[Any]() for _ in part]
            for index, answer in zip(part, answers, strict=True):
                jobs.put((self.paths[index], answer))
            return answers

        try:
            for _ in range(min(_MOST_READERS, os.cpu_count() or 1) if cores_are_idle else 1):
                start_new_thread(serve, ())
            for answers, _ in pairwise(map(ask, [*parts, np.arange(0)])):
                pictures = [answer.get() for answer in answers]
                if error := next((picture for picture in pictures if isinstance(picture, Exception)), None):
                    raise error
                yield np.array(pictures, np.float32)
        finally:
            is_wanted = False
            jobs.put(None)


@contextmanager
def opened(path: FilePath) -> Iterator[Any]:
    """Pillow's image, with errors that name the file and the cause."""
    from PIL import Image, JpegImagePlugin

    try:
        try:
            picture: Any = Image.open(path)
        except Image.DecompressionBombError as error:
            try:  # a JPEG can be decoded at an eighth of its size
                picture = JpegImagePlugin.JpegImageFile(os.fspath(path))
            except SyntaxError:
                raise error from None
            picture.draft(None, (picture.width // 8, picture.height // 8))
        with picture:
            require(12 * prod(picture.size), f"reading {path}", "Make the picture smaller.")
            yield picture
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} is not there") from None
    except (PermissionError, IsADirectoryError):
        raise
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0) / 1e6
        raise ValueError(f"{path} is over the limit of {limit:.0f} megapixels. Shrink it, or use JPEG.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        if Path(path).suffix.lower() in UNREADABLE:
            raise ValueError(f"{path} is in a format that Pillow does not read. Convert it to JPEG or PNG.") from error
        raise ValueError(f"{path} is damaged, or is no picture that Pillow can read ({error})") from error


def is_deep(picture: Any) -> bool:
    """Greyscale of more than 8 bits. Pillow's own conversion would cut off everything above 255."""
    return picture.mode.startswith(("I", "F"))


def deep_values(picture: Any) -> tuple[np.ndarray, int]:
    """With 0 for each value that is not finite, and the number of those."""
    values = np.array(picture, np.float32)
    values[gaps := ~np.isfinite(values)] = 0
    return values, int(gaps.sum())


def upright(path: FilePath, mode: str, white: float | None = None) -> Any:
    """As a viewer shows it, in Pillow's `mode`; or, if it is deep, in mode F with 255 for `white`."""
    from PIL import Image

    with opened(path) as picture:
        picture.load()  # which turns a TIFF, and drops its tag
        turn = None
        with suppress(Exception):  # sloppy tags raise errors of many kinds, and only this one matters
            turn = _TURNS.get(picture.getexif().get(_ORIENTATION))
        if is_deep(picture):
            values, gaps = deep_values(picture)
            if gaps and not white:  # a set tells of them once
                warnings.warn(f"{path}: {gaps:,} of its pixels are NaN or infinite, and are read as 0", stacklevel=2)
            values = values / np.float32(white) if white else (values / _own_white(picture, values, path)).clip(0, 1)
            shown = Image.fromarray(255 * values)
        else:
            shown = _opaque(picture).convert(mode)
    return shown.transpose(Image.Transpose[turn]) if turn else shown


def _own_white(picture: Any, values: np.ndarray, path: FilePath) -> float:
    """Of a picture that belongs to no set."""
    if picture.mode.startswith("I;16") or (picture.mode == "I" and picture.format != "TIFF"):
        return 65535
    white = 65535 if values.max() > 255 else 255 if values.max() >= 2 else 1
    if white != 1 or picture.mode == "I":
        advice = "Set it with --white, or in its format."
        warnings.warn(f"{path} does not say which value is white, so {white} is taken. {advice}", stacklevel=2)
    return white


def _opaque(picture: Any) -> Any:
    """Dark ink goes onto white and light ink onto black, so that neither disappears."""
    from PIL import Image

    if not picture.has_transparency_data:
        return picture
    picture = picture.convert("RGBA")
    brightness, alpha = np.asarray(picture.convert("LA"), np.float32).transpose(2, 0, 1)
    is_light = (brightness * alpha).sum() > 127.5 * alpha.sum()
    return Image.alpha_composite(Image.new("RGBA", picture.size, "black" if is_light else "white"), picture)
