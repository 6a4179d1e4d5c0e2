"""Writing and reading a small file, such as a checkpoint.

Failures stay `OSError`s, since scripts catch `FileNotFoundError` to start without a checkpoint.
"""

import contextlib
import os
import secrets
from collections.abc import Callable
from typing import Any, TypeVar

from raydali._storage import retries
from raydali._storage.locations import Location, PathLike, locate
from raydali._storage.urls import scrub

T = TypeVar("T")


def write_atomically(path: PathLike, data: bytes, filesystem: Any = None) -> None:
    """A reader finds the old contents or the new, never a part. Missing folders are made."""
    location = locate(path, filesystem)
    _insist(location, lambda: _write_once(location, data))


def read_start(path: PathLike, most: int, filesystem: Any = None) -> bytes:
    """A file's contents, up to `most` bytes."""
    location = locate(path, filesystem)
    return _insist(location, lambda: location.read_once(most))


def _insist(location: Location, action: Callable[[], T]) -> T:
    try:
        return retries.insist(action, location.local)
    except OSError as error:
        kind, cause = type(error), scrub(str(error), location.secrets)
        if cause == str(error):
            raise
    raise kind(cause)  # out here, so that it keeps no link to the error with the credentials


def _write_once(location: Location, data: bytes) -> None:
    from pyarrow import fs  # it takes as long to import as all the rest

    filesystem, target = location.filesystem, location.path
    if location.local:
        filesystem, target = fs.LocalFileSystem(), os.path.abspath(target)
    folder, _, name = target.rpartition("/")
    if folder and filesystem.get_file_info(folder).type == fs.FileType.NotFound:
        filesystem.create_dir(folder)
    draft = f"{target.removesuffix(name)}.{name}.{secrets.token_hex(4)}"
    try:
        with filesystem.open_output_stream(draft, compression=None) as stream:
            stream.write(data)
        if isinstance(filesystem, fs.LocalFileSystem):
            with open(draft, "rb") as file:
                os.fsync(file.fileno())  # or a power cut could leave the new name, and no data
        filesystem.move(draft, target)
    except BaseException:
        with contextlib.suppress(OSError):
            filesystem.delete_file(draft)
        raise
