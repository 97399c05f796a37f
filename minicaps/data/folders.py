"""A folder of class folders, with or without train/ and test/ above them."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from minicaps.data.dataset import Dataset, class_indices, split
from minicaps.data.pictures import SUFFIXES, PictureFiles, PictureFormat, opened

_TRAIN, _TEST = ("train", "training"), ("test", "testing", "val", "valid", "validation")
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")
_LARGEST_KEPT, _DEFAULT_SIDE = 40, 32


def load_picture_folder(folder: Path, seed: int = 0) -> Dataset:
    parts = {path.name.lower(): path for path in _subfolders(folder)}
    train, test = (next((parts[name] for name in names if name in parts), None) for names in (_TRAIN, _TEST))
    if train is None or not _subfolders(train):  # a class may be called "train"
        train, test = folder, None
    paths, names = _labelled(train)
    if test is not None and not _subfolders(test):
        warnings.warn(f"{test} has no class folders, so the test part is drawn from {train}", stacklevel=2)
        test = None
    more_paths, more_names = ([], []) if test is None else _labelled(test)
    if unknown := sorted(set(more_names) - set(names)):
        raise ValueError(f"{test} has the class {unknown[0]!r}, which {train} has not")
    labels, classes = class_indices([*names, *more_names])
    files = picture_files([*paths, *more_paths])
    if test is None:
        return split(files, labels, classes, test_share=0.2, seed=seed)
    first, rest = np.split(np.arange(len(files)), [len(paths)])
    return Dataset(files.subset(first), labels[first], files.subset(rest), labels[rest], classes)


def picture_files(paths: Sequence[Path]) -> PictureFiles:
    """Small pictures of one size keep it, and others become 32×32. They are grey if all of them are."""
    sizes, in_colour = set(), False
    for path in paths:
        with opened(path) as picture:  # reads the header alone
            sizes.add(picture.size)
            in_colour |= not picture.mode.startswith(("1", "L", "I", "F"))
    W, H = next(iter(sizes)) if len(sizes) == 1 and max(max(sizes)) <= _LARGEST_KEPT else (_DEFAULT_SIDE,) * 2
    return PictureFiles(paths, PictureFormat((H, W, 3 if in_colour else 1)))


def pictures_in(folder: Path) -> list[Path]:
    """At any depth. Hidden files are passed over, and others that are no pictures with a warning."""
    files = [
        path for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(map(_is_hidden, path.relative_to(folder).parts))
    ]
    if others := [path for path in files if path.suffix.lower() not in SUFFIXES]:
        warnings.warn(f"{folder}: left out {len(others)} that are not pictures, such as {others[0].name}", stacklevel=2)
    return [path for path in files if path.suffix.lower() in SUFFIXES]


def _labelled(folder: Path) -> tuple[list[Path], list[str]]:
    by_class = {path.name: pictures_in(path) for path in _subfolders(folder)}
    if not any(by_class.values()):
        raise ValueError(f"{folder} holds neither IDX files nor a folder of pictures for each class")
    if empty := [name for name, paths in by_class.items() if not paths]:
        warnings.warn(f"{folder}: left out {', '.join(empty)}, with no pictures", stacklevel=2)
    if loose := [p.name for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and not _is_hidden(p.name)]:
        warnings.warn(f"{folder}: left out {len(loose)} pictures in no class folder, such as {loose[0]}", stacklevel=2)
    pairs = [(path, name) for name, paths in by_class.items() for path in paths]
    return [path for path, _ in pairs], [name for _, name in pairs]


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _is_hidden(path.name))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX")) or name.lower() in _SYSTEM_FILES
