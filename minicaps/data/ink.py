"""From a photograph of one mark on paper to a picture like MNIST's: the mark alone, scaled and centred."""

from typing import NamedTuple

import numpy as np

from minicaps.files import FilePath
from minicaps.pictures import upright

_WORKING_SIDE = 640
_FAINTEST_INK = 0.08  # as a share of the paper's brightness


class Marks(NamedTuple):
    """How the marks of a training set lie in their pictures. The defaults are MNIST's."""

    ground: float = 0        # the brightness around them
    size: float = 20 / 28    # their longer side, as a share of the picture's
    stroke: float = 0.13     # their lines' width, as a share of their size
    smallest: float = 0.5
    farthest: float = 0.05   # of their centres of mass from the middle


def marks_in(pictures: np.ndarray) -> Marks | None:
    """None unless all (N, H, W, C) are marks on one black or white ground."""
    grounds, sizes, strokes, offsets = np.array([_measured(picture) for picture in pictures]).T
    ground = float(np.median(grounds))
    if 0.15 < abs(ground) < 0.85 or np.mean(abs(grounds - ground) < 0.15) < 0.8 or not np.median(sizes):
        return None
    return Marks(ground, float(np.median(sizes)), float(np.median(strokes)), float(sizes.min()), float(offsets.max()))


def unlike(picture: np.ndarray, marks: Marks) -> str | None:
    """How the picture's mark lies otherwise than those."""
    ground, size, _, offset = _measured(picture)
    if abs(ground - marks.ground) > 0.3:
        return f"a ground of brightness {ground:.2f}, and the training pictures had {marks.ground:.2f}"
    if size < 0.75 * marks.smallest:
        return "a smaller or fainter mark than the training pictures"
    if offset > marks.farthest + 0.07:
        return "its mark farther from the middle than the training pictures"
    return None


def read_mark(path: FilePath, shape: tuple[int, ...], marks: Marks, white: float | None = None) -> np.ndarray:
    """As an array of `shape` (H, W, C). The ink may be darker than the paper, or lighter."""
    from PIL import Image

    picture = upright(path, "L", white)
    scale = min(_WORKING_SIDE / max(picture.size), 8)
    size = [max(1, round(side * scale)) for side in picture.size]
    ink = _ink(np.asarray(picture.convert("F").resize(size, Image.Resampling.BILINEAR)) / 255)
    mark = _mark(ink)
    if mark is None:
        raise ValueError(f"{path}: --ink finds no mark. It needs one that stands out, with paper around it.")
    lit = _placed(_thickened(mark, marks.stroke), shape[:2], marks.size)
    grey = marks.ground + (round(1 - marks.ground) - marks.ground) * lit
    return np.repeat(grey[..., None], shape[2], axis=2)


def _ink(grey: np.ndarray) -> np.ndarray:
    """How far each pixel is from the paper around it, whatever the light that falls there."""
    from scipy import ndimage

    grey, reach = ndimage.gaussian_filter(grey, 0.8), max(3, min(grey.shape) // 3)
    grey = 1 - grey if _has_light_ink(grey) else grey
    wider = np.pad(grey, reach, mode="edge")  # so that what lies along an edge is wide
    paper = ndimage.grey_closing(wider, reach)[reach:-reach, reach:-reach]  # wipes out what is dark and narrow
    return (paper - grey) / np.maximum(paper, 0.25 * paper.max() + 1e-6)


def _has_light_ink(grey: np.ndarray) -> bool:
    """As chalk has. What is light must stand out and be made of lines, unlike a sheet on a dark table."""
    from scipy import ndimage

    step = max(1, min(grey.shape) // 40)
    small = ndimage.uniform_filter(grey, step)[::step, ::step]
    apart = small - ndimage.median_filter(small, 21, mode="nearest")  # a median keeps the edge of a shadow
    if (apart.clip(0) ** 3).sum() <= 2 * ((-apart).clip(0) ** 3).sum():
        return False
    light = _cut(1.0 * (grey >= (grey.max() + np.median(grey)) / 2))
    return light.sum() < 0.3 * grey.size and _stroke_width(light) < 0.24 * max(light.shape)


def _mark(ink: np.ndarray) -> np.ndarray | None:
    """The heaviest stroke and those near it, cut out, from 0 to 1. Specks, rulings and the paper's edge are left."""
    from scipy import ndimage

    for axis in (0, 1):  # a ruled line runs through the whole of its row or column
        ink = ink - np.percentile(ink, 4, axis=axis, keepdims=True)
    grain = np.median(ink)
    ink, inner = ink - grain, tuple(slice(side // 25, side - side // 25) for side in ink.shape)
    strongest = ndimage.uniform_filter(ink, 3)[inner].max()
    if strongest < max(_FAINTEST_INK, 8 * np.median(abs(ink))):
        return None

    strokes, count = ndimage.label(ink > 0.4 * strongest, np.ones((3, 3)))
    numbers, boxes = np.arange(1, count + 1), ndimage.find_objects(strokes)
    edges = [sum((s.start == 0) + (s.stop == n) for s, n in zip(box, ink.shape, strict=True)) for box in boxes]
    weights = ndimage.sum_labels(ink**2, strokes, numbers) * 0.1 ** np.array(edges)
    chosen = np.zeros(count, bool)
    chosen[weights.argmax()] = True
    while True:
        mine = np.isin(strokes, numbers[chosen])
        gaps = ndimage.minimum(ndimage.distance_transform_edt(~mine), strokes, numbers) / max(_cut(mine).shape)
        share = weights / weights[chosen].sum()
        joins = ~chosen & (((gaps < 0.15) & (share > 0.01)) | ((gaps < 0.5) & (share > 0.1)))
        if not joins.any():
            break
        chosen |= joins
    full = np.percentile(ink[mine], 70)
    return _cut(((ink / full - 0.15) / 0.85).clip(0, 1) * ndimage.binary_dilation(mine, iterations=2), mine)


def _thickened(mark: np.ndarray, stroke: float) -> np.ndarray:
    """A pen's line would fade away as the mark shrinks."""
    from scipy import ndimage

    missing = (stroke * max(mark.shape) - _stroke_width(mark)) / (1 - stroke)
    if missing < 0.04 * max(mark.shape):
        return mark
    distance = ndimage.distance_transform_edt(np.pad(mark < 0.4, int(missing), constant_values=True))
    return _cut((missing / 2 + 0.5 - distance).clip(0, 1))


def _placed(mark: np.ndarray, shape: tuple[int, ...], size: float) -> np.ndarray:
    """In a box of that share of the picture, with its centre of mass as near to the middle as it fits."""
    from PIL import Image
    from scipy import ndimage

    scale = size * min(side / own for side, own in zip(shape, mark.shape, strict=True))
    h, w = (max(1, round(side * scale)) for side in mark.shape)
    small = np.asarray(Image.fromarray(mark.astype(np.float32)).resize((w, h), Image.Resampling.BOX))
    top, left = (
        int(np.clip(round(side / 2 - centre), 0, side - own))
        for side, own, centre in zip(shape, (h, w), ndimage.center_of_mass(small), strict=True)
    )
    picture = np.zeros(shape, np.float32)
    picture[top:top + h, left:left + w] = small / small.max()
    return picture


def _measured(picture: np.ndarray) -> tuple[float, float, float, float]:
    """The ground's brightness, and the mark's size, stroke and distance from the middle."""
    grey = picture.mean(axis=2)
    ground = float(np.median([*grey[0], *grey[-1], *grey[:, 0], *grey[:, -1]]))
    ink = abs(grey - ground) * (abs(grey - ground) > 0.1)
    if not ink.any():
        return ground, 0, 0, 0
    mark = _cut(ink / ink.max())
    size = max(own / side for own, side in zip(mark.shape, ink.shape, strict=True))
    centres = [np.average(np.arange(n) + 0.5, weights=ink.sum(axis=1 - k)) / n for k, n in enumerate(ink.shape)]
    return ground, size, min(0.25, _stroke_width(mark) / max(mark.shape)), max(abs(centre - 0.5) for centre in centres)


def _stroke_width(mark: np.ndarray) -> float:
    """A line's area is its width times half of its outline."""
    return float(2 * mark.sum() / np.hypot(*np.gradient(np.pad(mark, 2))).sum())


def _cut(picture: np.ndarray, to: np.ndarray | None = None) -> np.ndarray:
    """To the smallest box around what is not 0."""
    rows, columns = np.nonzero(picture if to is None else to)
    return picture[rows.min():rows.max() + 1, columns.min():columns.max() + 1]
