"""A folder of class folders, with or without a training and a test folder above them."""

import re
from pathlib import Path

import numpy as np

from minicaps.data.dataset import Dataset, class_indices, split
from minicaps.data.picture_sets import picture_files
from minicaps.data.reading import Reading, as_seen, listed, places_of, warn
from minicaps.pictures import SUFFIXES, UNREADABLE

_TRAIN, _TEST = ("train", "training"), ("test", "testing", "val", "valid", "validation", "dev", "eval")
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "@eadir")


def load_picture_folder(folder: Path, reading: Reading) -> Dataset:
    reading.uses(folder, "white")
    train, test = _parts(folder, reading)
    paths, names = _labelled(train, reading)
    more_paths, more_names = ([], []) if test is None else _labelled(test, reading)
    known, spelling = sorted(set(names)), {}
    for name in sorted(set(more_names)):
        if len(found := places_of(name, known)) != 1:
            raise ValueError(f"{test} has the class {name!r}, which {train} has not. Rename or move that folder.")
        spelling[name] = known[found[0]]
    labels, classes = class_indices([*names, *(spelling[name] for name in more_names)])
    files = picture_files([*paths, *more_paths], reading)
    layout = {"kind": "pictures", "white": files.format.white, "shape": list(files.format.shape)}
    reading.account |= {"data": f"{len(files):,} picture files", "label": f"the folders in {train}"}
    if test is None:
        return split(files, labels, classes, test_share=0.2, seed=reading.seed)._replace(layout=layout)
    reading.account["test"] = str(test)
    first, rest = np.split(np.arange(len(files)), [len(paths)])
    return Dataset(files.subset(first), labels[first], files.subset(rest), labels[rest], classes, layout)


def pictures_in(folder: Path, reading: Reading) -> list[Path]:
    """At any depth. Hidden files are passed over."""
    files = [
        path for path in sorted(folder.rglob("*"))
        if (path.is_symlink() or not path.is_dir()) and not any(map(_is_hidden, path.relative_to(folder).parts))
    ]
    runs = set(filter(_is_run, {path.parent for path in files} - {folder}))
    files = [path for path in files if path.parent not in runs]
    unreadable = [path.name for path in files if path.suffix.lower() in UNREADABLE]
    others = [path.name for path in files if path.suffix.lower() not in SUFFIXES + UNREADABLE]
    for names, why in (unreadable, "a format that Pillow does not read; convert to JPEG"), (others, "not pictures"):
        if names:
            reading.leave_out(folder, f"{len(names):,} of the files in {folder.name}, {listed(names, 3)}", why)
    return [path for path in files if path.suffix.lower() in SUFFIXES]


def _parts(folder: Path, reading: Reading) -> tuple[Path, Path | None]:
    """The folders that hold the training classes and the test classes."""
    folder = _unwrapped(folder)
    inside = {path: {each.name for each in _subfolders(path)} for path in _subfolders(folder)}
    tests = _called(_TEST, list(inside))
    trains = [  # a class may be called "train" too
        path for path in _called(_TRAIN, list(inside)) if inside[path] and path not in tests
        and (tests or path.name.lower() in _TRAIN or all(inside[path] & each for each in inside.values()))
    ]
    if not trains:
        if tests and _called(_TRAIN, list(inside)) and len(inside) <= 3:
            raise ValueError(f"{folder} has the parts {listed(p.name for p in inside)}, but no class folders in them")
        if len(inside) > 1 and (shared := set.intersection(*inside.values())):
            warn(
                f"{folder}: the classes are {listed(p.name for p in inside)}, though each holds the same folders, "
                f"{listed(sorted(shared))}, which are read together. If those are classes or parts, lay the pictures "
                "out as train/CLASS and test/CLASS."
            )
        return folder, None
    if len(trains) > 1 and trains[0].name.lower() not in _TRAIN:
        raise ValueError(f"{folder}: either of {listed(p.name for p in trains)} may be for training. Call one train.")
    train = _unwrapped(trains[0])
    classes = [path.name for path in _subfolders(train)]
    labelled = {path: part for path in tests if _subfolders(part := _unwrapped(path, classes))}
    with_a_class = [path for path in labelled if any(places_of(p.name, classes) for p in _subfolders(labelled[path]))]
    test = next(iter(with_a_class or labelled), None)
    for path in sorted(inside.keys() - {trains[0], test}):
        why = "no class folders" if path in tests and path not in labelled else "neither the training nor the test part"
        reading.leave_out(folder, f"the folder {path.name}", why)
    return train, labelled[test] if test else None


def _called(words: tuple[str, ...], folders: list[Path]) -> list[Path]:
    """Those with one of the words in their names, as in seg_train or TestSet; the best first."""
    ranks = {}
    for path in folders:
        found = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", path.name).lower())
        found = [re.sub("(set|data|images)$", "", word) for word in found]
        if places := [k for k, word in enumerate(words) if word in found]:
            ranks[path] = path.name.lower() not in words, places[0]
    return sorted(ranks, key=ranks.__getitem__)


def _unwrapped(folder: Path, classes: list[str] | None = None) -> Path:
    """Past the lone folder that unpacking an archive leaves around its content."""
    while len(inner := _subfolders(folder)) == 1 and not places_of(inner[0].name, classes or []):
        if not _subfolders(inner[0]) and inner[0].name != folder.name:
            break
        folder = inner[0]
    return folder


def _labelled(folder: Path, reading: Reading) -> tuple[list[Path], list[str]]:
    by_class = {path.name: pictures_in(path, reading) for path in _subfolders(folder)}
    files = sorted(path.name for path in folder.iterdir() if path.is_file() and not _is_hidden(path.name))
    loose = [name for name in files if Path(name).suffix.lower() in SUFFIXES]
    if not any(by_class.values()):
        found = (
            f"Put its {len(loose):,} pictures into a folder for each class." if loose
            else f"Its folders {listed(by_class, 4)} hold no picture that can be read." if by_class
            else f"If the data is one of its files ({listed(files, 4)}), name that file." if files else "It is empty."
        )
        raise ValueError(f"{folder} holds neither IDX files nor a folder of pictures for each class. {found}")
    if empty := [name for name, paths in by_class.items() if not paths]:
        reading.leave_out(folder, f"the folder {listed(empty)}", "no pictures")
    if loose:
        reading.leave_out(folder, f"{len(loose):,} of the pictures, {listed(loose, 3)}", "in no class folder")
    _warn_of_masks({folder / name: paths for name, paths in by_class.items() if paths})
    names = [as_seen(name) for name, paths in by_class.items() if paths]
    if alike := [name for name in names if sum(other.casefold() == name.casefold() for other in set(names)) > 1]:
        warn(f"{folder}: the folders {listed(alike)} differ only in case, and count as classes of their own")
    pairs = [(path, as_seen(name)) for name, paths in by_class.items() for path in paths]
    return [path for path, _ in pairs], [name for _, name in pairs]


def _warn_of_masks(by_class: dict[Path, list[Path]]) -> None:
    masks = {top: [p for p in paths if "mask" in str(p.relative_to(top)).lower()] for top, paths in by_class.items()}
    if all(0 < len(masks[top]) < len(paths) for top, paths in by_class.items()):
        warn(f"files such as {min(masks.values())[0]} are read as samples. If they are masks, move them away.")


def _subfolders(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.is_dir() and not _is_hidden(p.name) and not _is_run(p))


def _is_run(folder: Path) -> bool:
    """`--out` may lie among the classes, and its figures are no samples."""
    return any((folder / name).exists() for name in (".lock", "model.safetensors", "checkpoint.safetensors"))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX")) or name.lower() in _SYSTEM_FILES
