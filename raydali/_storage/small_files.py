"""Writing and reading a small file, such as a checkpoint."""

import contextlib
import os
import secrets
from typing import Any

from raydali._storage.locations import PathLike, locate


def write_atomically(path: PathLike, data: bytes, filesystem: Any = None) -> None:
    """A reader finds the old contents or the new, never a part. Missing folders are made."""
    from pyarrow import fs

    filesystem, target = _resolve(path, filesystem)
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


def read_start(path: PathLike, most: int, filesystem: Any = None) -> bytes:
    """A file's contents, up to `most` bytes."""
    filesystem, target = _resolve(path, filesystem)
    with filesystem.open_input_stream(target, compression=None) as stream:
        return bytes(stream.read(most))


def _resolve(path: PathLike, filesystem: Any) -> tuple[Any, str]:
    from pyarrow import fs  # it takes as long to import as all the rest

    location = locate(path, filesystem)
    if location.local:
        return fs.LocalFileSystem(), os.path.abspath(location.path)
    return location.filesystem, location.path
