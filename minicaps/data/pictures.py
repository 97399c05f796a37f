"""Picture files as arrays, read a batch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from minicaps.files import FilePath
from minicaps.nn.checks import one_of, sizes

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm")


@dataclass(frozen=True)
class PictureFormat:
    """How a file becomes an array of `shape` (H, W, C), with values from 0 to 1.

    The whole picture is resized to H×W. With `short_side` it keeps its proportions: it is resized until its shorter
    side has that many pixels, and its middle is cut out.
    """

    shape: tuple[int, ...]
    short_side: int | None = None
    resample: str = "bilinear"

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", sizes("shape", self.shape, 3))
        one_of("the number of channels that a picture file can fill", self.shape[2], 1, 3)
        one_of("resample", self.resample, "bilinear", "bicubic")

    def read(self, path: FilePath) -> np.ndarray:
        from PIL import Image, ImageOps

        (H, W, C), resample = self.shape, Image.Resampling[self.resample.upper()]
        with opened(path) as file:
            picture = _opaque(_eight_bits(ImageOps.exif_transpose(file))).convert("L" if C == 1 else "RGB")
        if self.short_side is None:
            picture = picture.resize((W, H), resample)
        else:
            w, h = (side * self.short_side // min(picture.size) for side in picture.size)
            left, top = round((w - W) / 2), round((h - H) / 2)
            picture = picture.resize((w, h), resample).crop((left, top, left + W, top + H))
        return np.asarray(picture, np.float32).reshape(self.shape) / 255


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


@contextmanager
def opened(path: FilePath) -> Iterator[Any]:
    """Pillow's image, with errors that name the file."""
    from PIL import Image

    try:
        with Image.open(path) as picture:
            yield picture
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} is not there") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} is damaged, or is no picture that Pillow can read ({error})") from error


def _eight_bits(picture: Any) -> Any:
    """Pillow's own conversion of deep greyscale cuts off everything above 255."""
    from PIL import Image

    if not picture.mode.startswith(("I", "F")):
        return picture
    values = np.asarray(picture, np.float64)
    white = 65535 if picture.mode.startswith("I;16") or values.max() > 255 else 255 if values.max() > 1 else 1
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _opaque(picture: Any) -> Any:
    """Dark ink goes onto white and light ink onto black, so that neither disappears."""
    from PIL import Image

    if not picture.has_transparency_data:
        return picture
    picture = picture.convert("RGBA")
    brightness, alpha = np.asarray(picture.convert("LA"), np.float32).transpose(2, 0, 1)
    is_light = (brightness * alpha).sum() > 127.5 * alpha.sum()
    return Image.alpha_composite(Image.new("RGBA", picture.size, "black" if is_light else "white"), picture)
