"""Data sets by name: fetched once from the first mirror that works, checked, and kept in a cache."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class Source(NamedTuple):
    mirrors: tuple[str, ...]          # addresses that a file's name is appended to
    files: Mapping[str, str | None]   # each name's checksum, as "algorithm:hex"


def cache_folder(name: str) -> Path:
    """Under `MINICAPS_CACHE` if that is set, and in the user's cache folder otherwise."""
    import pooch

    return Path(os.environ.get("MINICAPS_CACHE") or pooch.os_cache("minicaps")).expanduser() / name


def fetch(name: str, source: Source) -> Path:
    """The folder that holds the source's files. `MINICAPS_MIRROR/name/` replaces the mirrors if that is set."""
    import pooch

    own_mirror = os.environ.get("MINICAPS_MIRROR")
    mirrors = [f"{own_mirror.rstrip('/')}/{name}/"] if own_mirror else source.mirrors
    folder = cache_folder(name)
    for file, checksum in source.files.items():
        failures = []
        for mirror in mirrors:
            try:  # pooch moves a download into the cache only after its checksum matches
                pooch.retrieve(mirror + file, checksum, fname=file, path=folder)
                break
            except (OSError, ValueError) as error:
                reason = "wrong checksum" if "hash" in str(error) else str(error) if len(str(error)) < 120 else type(error).__name__
                failures.append(f"{mirror}{file} ({reason})")
        else:
            raise OSError(f"could not download {' or '.join(failures)}. Put {', '.join(source.files)} in {folder} by hand.")
    return folder
