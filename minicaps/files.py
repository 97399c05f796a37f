"""Writing files so that a crash never leaves half of one, and reading safetensors files with plain errors."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np

from minicaps.backend import Array, to_host

FilePath: TypeAlias = str | os.PathLike[str]


def write_atomically(path: FilePath, content: bytes) -> None:
    """`path` holds its old content or all of the new, whenever the process dies or the disk fills."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_tensors(path: FilePath, arrays: Mapping[str, Array], metadata: dict[str, str]) -> None:
    from safetensors.numpy import save

    write_atomically(path, save({name: np.asarray(to_host(a), order="C") for name, a in arrays.items()}, metadata))


def read_tensors(path: FilePath) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    from safetensors import SafetensorError, safe_open

    if not Path(path).is_file():
        raise FileNotFoundError(f"{path} is {'a folder, not a file' if Path(path).is_dir() else 'not there'}")
    try:
        with safe_open(os.fspath(path), framework="numpy") as file:
            return {name: np.array(file.get_tensor(name)) for name in list(file.keys())}, file.metadata() or {}
    except (SafetensorError, TypeError) as error:
        raise ValueError(f"{path} is cut off, or is no safetensors file that NumPy can read ({error})") from error
