"""From a name or a path to a data set."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from minicaps.data.dataset import Dataset
from minicaps.data.folders import load_picture_folder
from minicaps.data.idx import idx_files, load_idx_folder
from minicaps.data.named import NAMED
from minicaps.data.npz import load_npz
from minicaps.data.pictures import SUFFIXES
from minicaps.data.tables import load_table
from minicaps.files import FilePath


def load_dataset(
    source: FilePath, label: str | int | None = None, *, seed: int = 0, layout: Mapping[str, Any] | None = None
) -> Dataset:
    """A data set by name, or from IDX files, class folders of pictures, an .npz file or a table.

    `label` is a table's label column. `seed` draws the test part of data that comes without one. `layout`, from an
    earlier `Dataset`, reads the columns or the pixel values as that one's were. A name wins over a folder that is
    called the same: write ./name.
    """
    names = {_plain(name): load for name, load in NAMED.items()}
    if isinstance(source, str) and _plain(source) in names:
        return names[_plain(source)](seed)
    path = Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{source} is neither a path that exists nor a known data set ({', '.join(NAMED)})")
    if path.is_dir():
        return load_idx_folder(path) if idx_files(path) else load_picture_folder(path, seed)
    if path in idx_files(path.parent):
        return load_idx_folder(path.parent)
    if path.suffix.lower() == ".npz":
        return load_npz(path, seed, layout or {})
    if path.suffix.lower() in SUFFIXES:
        raise ValueError(f"{path} is one picture; a data set is a folder with a folder of pictures for each class")
    return load_table(path, label, seed, layout)


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
