"""Data sets by name: fetched once from the first mirror that works, checked, and kept in a cache."""

import os
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple


class Source(NamedTuple):
    mirrors: tuple[str, ...]          # addresses that a file's name is appended to
    files: Mapping[str, str | None]   # each name's checksum, as "algorithm:hex"
    is_whole: Callable[[Path], bool] = Path.is_file  # stands in for a checksum that nobody has published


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
    pooch.get_logger().setLevel("WARNING")

    def download(url: str, partial: str, _: Any) -> None:
        print(f"downloading {url}", file=sys.stderr)
        pooch.HTTPDownloader()(url, partial, None)
        if not source.is_whole(Path(partial)):
            raise ValueError("wrong content")

    for file, checksum in source.files.items():
        failures = []
        for mirror in mirrors:
            try:  # pooch moves a download into the cache only after its checksum matches
                pooch.retrieve(mirror + file, checksum, fname=file, path=folder, downloader=download)
                break
            except (OSError, ValueError) as error:
                failures.append(f"{mirror}{file} ({_reason(error)})")
        else:
            raise OSError(
                f"could not download {' or '.join(failures)}. Put {', '.join(source.files)} in {folder} by hand."
            )
    return folder


def unpacked(archive: Path) -> Path:
    """A folder beside a tar archive that holds its content. It appears only once it is complete."""
    folder = archive.with_suffix("")
    if not folder.is_dir():
        partial = tempfile.mkdtemp(dir=archive.parent)
        try:
            with tarfile.open(archive) as tar:
                tar.extractall(partial, filter="data")
            Path(partial).rename(folder)
        except (tarfile.TarError, EOFError) as error:
            raise ValueError(f"{archive} is not unpacked: {error}") from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder


def _reason(error: Exception) -> str:
    return "wrong checksum" if "hash" in str(error) else str(error) if len(str(error)) < 120 else type(error).__name__
