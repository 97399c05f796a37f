"""From a name or a path to a data set."""

import os
from pathlib import Path

from minicaps.data.dataset import Dataset
from minicaps.data.idx import load_idx_folder
from minicaps.data.named import NAMED


def load_dataset(source: str | os.PathLike[str]) -> Dataset:
    """A data set by name, or from a folder of IDX files. A name wins over a folder called the same: write ./name."""
    if isinstance(source, str) and (name := source.lower().replace("_", "-")) in NAMED:
        return NAMED[name]()
    path = Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{source} is neither a path that exists nor a known data set ({', '.join(NAMED)})")
    if not path.is_dir():
        raise ValueError(f"{path} is a file; give the folder that holds the four IDX files")
    return load_idx_folder(path)
