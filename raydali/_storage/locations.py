"""Listing and reading, with retries, and with errors that name the file."""

import errno
import functools
import io
import os
import posixpath
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, TypeAlias, TypeVar
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from raydali._storage import retries
from raydali._storage.urls import Url, redact, scrub
from raydali.errors import DatasetError, PipelineError

PathLike: TypeAlias = str | os.PathLike[str]
Bytes: TypeAlias = NDArray[np.uint8]
T = TypeVar("T")

_GAP = 1 << 18  # ranges this close are read as one, since a request costs more than the gap
_MARK = np.frombuffer(bytes.fromhex("9b3e71c4d25a08f6e7431cb0865fa2b5"), np.uint8)  # arbitrary

_versions_here: dict["File", str] = {}  # of local files that another machine has listed


@dataclass(frozen=True, repr=False)
class Location:
    """A path on a filesystem. It pickles, and as text it holds no credentials."""

    path: str
    filesystem: Any = field(default=None, compare=False)  # PyArrow's; None is the local one
    prefix: str = ""  # what makes a URL of the path again
    secrets: tuple[str, ...] = field(default=(), compare=False)

    def __repr__(self) -> str:
        return self.prefix + self.path

    def __truediv__(self, name: str) -> "Location":
        return replace(self, path=posixpath.join(self.path, name))

    @property
    def local(self) -> bool:
        return self.filesystem is None

    @property
    def parent(self) -> "Location":
        return replace(self, path=posixpath.dirname(self.path))

    def is_folder(self) -> bool:
        if self.local:
            return os.path.isdir(self.path)
        info = self.attempt(lambda: self.filesystem.get_file_info(self.path))
        return bool(info.type.name == "Directory")

    def entries(self) -> tuple[list[str], list[str]]:
        """The names of the subfolders and the files, in byte order, without hidden ones."""
        folders: list[str] = []
        files: list[str] = []
        for name, is_folder in self.attempt(self._entries, "listed"):
            if not name.startswith(".") and name != "__MACOSX":
                (folders if is_folder else files).append(name)
        return sorted(folders, key=os.fsencode), sorted(files, key=os.fsencode)

    def file(self) -> "File":
        """The file that is here now."""
        return File(self, *self.attempt(self._stamp), os.uname().nodename if self.local else "")

    def read(self) -> bytes:
        """A whole file."""
        return self.attempt(self.read_once)

    def read_once(self, most: int | None = None) -> bytes:
        """One attempt at the file, or at its first `most` bytes. It raises `OSError`."""
        if self.local:
            with open(self.path, "rb") as local:
                return local.read(most)
        with self.filesystem.open_input_file(self.path) as remote:
            size = remote.size() if most is None else min(remote.size(), most)
            return _read_remote(remote, 0, size).tobytes()

    def attempt(self, action: Callable[[], T], verb: str = "read") -> T:
        """Retries what may pass, and raises any other failure as a `DatasetError`."""
        try:
            return retries.insist(action, self.local)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and self.local else str(error)
            if retries.may_pass(error, self.local):
                cause = f"after {len(retries.PAUSES_S) + 1} attempts, {cause}"
                remedy = "Check the storage and the way to it, then resume from a checkpoint."
            elif self.local:
                remedy = "Check the path, and that it is mounted and readable."
            else:
                remedy = "Check the name, and that this machine's credentials may read it."
        except ValueError as error:  # a path that the filesystem cannot take
            cause, remedy = str(error), "Check the path."
        # Raised out here, so that it keeps no link to an error that may hold credentials.
        cause = scrub(cause, self.secrets).rstrip(". ")
        raise DatasetError(f"{self} cannot be {verb} on {os.uname().nodename}: {cause}.\n{remedy}")

    def _entries(self) -> list[tuple[str, bool]]:
        if self.local:
            with os.scandir(self.path) as entries:
                return [(entry.name, entry.is_dir()) for entry in entries]
        from pyarrow import fs

        infos = self.filesystem.get_file_info(fs.FileSelector(self.path))
        return [(posixpath.basename(info.path.rstrip("/")), not info.is_file) for info in infos]

    def _stamp(self) -> tuple[int, str]:
        """The size, and what changes with the contents. That is empty if nothing is known to."""
        if self.local:
            status = os.stat(self.path)
            if stat.S_ISDIR(status.st_mode):
                raise IsADirectoryError(errno.EISDIR, "")
            return status.st_size, str(status.st_mtime_ns)
        with self.filesystem.open_input_file(self.path) as remote:
            size, fields = remote.size(), remote.metadata()
        tag = (fields.get("ETag") or fields.get("Last-Modified", b"")).decode()
        return size, tag or str(self.filesystem.get_file_info(self.path).mtime_ns or "")


@dataclass(frozen=True, repr=False)
class File:
    """A file as it was when it was listed. Reading one that has since changed is an error."""

    location: Location
    size: int
    version: str
    machine: str  # where a local file was listed

    def __repr__(self) -> str:
        return repr(self.location)

    def read(self, start: int = 0, stop: int | None = None) -> Bytes:
        """A range of the file, which must lie within it."""
        return self.read_ranges([(start, self.size if stop is None else stop)])[0]

    def read_ranges(self, ranges: Sequence[tuple[int, int]], gap: int = _GAP) -> list[Bytes]:
        """Read-only bytes for each (start, stop). Ranges within `gap` share one request."""
        spans: list[list[int]] = []
        for start, stop in sorted(ranges):
            if not 0 <= start <= stop <= self.size:
                raise DatasetError(
                    f"{self} ends at offset {self.size:,}, and so lacks the bytes from {start:,} "
                    f"to {stop:,}.\nIt is cut short or damaged. Copy it again."
                )
            if spans and start <= spans[-1][1] + gap:
                spans[-1][1] = max(spans[-1][1], stop)
            else:
                spans.append([start, stop])
        if not spans:
            return []
        starts = [start for start, _ in spans]
        parts = self.location.attempt(lambda: self._fetch(spans), f"read at offset {starts[0]:,}")
        for part in parts:
            part.flags.writeable = False
        owners = np.searchsorted(starts, [start for start, _ in ranges], "right") - 1
        return [
            parts[owner][start - starts[owner] : stop - starts[owner]]
            for owner, (start, stop) in zip(owners.tolist(), ranges, strict=True)
        ]

    def open(self, buffer: int = 1 << 16) -> io.BufferedReader:
        """A stream that can seek, and that reads `buffer` bytes or more at a time."""
        return io.BufferedReader(_Stream(self), buffer)

    def scan(self, parse: Callable[[BinaryIO], T], buffer: int) -> T:
        """One pass of `parse`, which may skip. `buffer` is for a remote file, where skips cost."""
        if not self.location.local:
            return parse(self.open(buffer))

        def once() -> T:
            with open(self.location.path, "rb") as stream:
                return parse(stream)

        return self.location.attempt(once)

    def _fetch(self, spans: list[list[int]]) -> list[Bytes]:
        path, filesystem = self.location.path, self.location.filesystem
        try:
            if filesystem is None:
                with open(path, "rb", buffering=0) as local:
                    return [_read_local(local.fileno(), start, stop) for start, stop in spans]
            with filesystem.open_input_file(path) as remote:
                return [_read_remote(remote, start, stop) for start, stop in spans]
        finally:  # afterwards, to catch a change during the read, or one that made it fail
            self._verify(spans[0][0])

    def _verify(self, offset: int) -> None:
        size, version = self.location._stamp()
        expected = self.version
        if self.machine not in ("", os.uname().nodename):  # its own copy has its own time
            expected = _versions_here.setdefault(self, version)
        if (size, version) != (self.size, expected):
            how = f"has {size:,} bytes, not {self.size:,}" if size != self.size else "was rewritten"
            raise DatasetError(
                f"{self} has changed since it was listed: it {how} (reading at offset {offset:,})."
                "\nLeave a dataset alone while it is read. Start the job again to list it anew."
            ) from None  # the read's own error may hold credentials


class _Stream(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file = file
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._file.size)[whence]
        return self._offset

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._file.size - self._offset), 0)
        if count:
            memoryview(buffer)[:count] = self._file.read(self._offset, self._offset + count).data
        self._offset += count
        return count

    def readall(self) -> bytes:
        return self.read(max(self._file.size - self._offset, 0)) or b""


def locate(path: PathLike, filesystem: Any = None) -> Location:
    """A local path, a URL, or a path on a filesystem of PyArrow's or of fsspec's."""
    text = os.fsdecode(path)
    url = Url.parse(text)
    if filesystem is not None:
        if url:  # as fsspec's users write it
            return Location(url.host + url.path, _adopt(filesystem), f"{url.scheme}://")
        return Location(text, _adopt(filesystem))
    if url is None:
        return Location(os.path.join(os.getcwd(), text))
    if url.scheme == "file":
        return Location(unquote(url.path))
    try:
        filesystem, bucket = _connect(url.root)
        bucket = bucket.strip("/")
        prefix = f"{url.scheme}://{'' if bucket else url.host}"
        return Location(bucket + unquote(url.path).rstrip("/"), filesystem, prefix, url.secrets)
    except (OSError, ValueError, ImportError, NotImplementedError) as error:
        cause = scrub(str(error).replace(url.root, redact(url.root)), url.secrets).rstrip(". ")
    raise DatasetError(
        f"{redact(text)} cannot be opened: {cause}.\n"
        "Give a URL that pyarrow.fs knows, such as s3://bucket/key, or a path and filesystem=."
    )


@functools.lru_cache(maxsize=16)
def _connect(root: str) -> tuple[Any, str]:
    """One client for all of a bucket's URLs, since making one can take a request."""
    from pyarrow import fs  # it takes as long to import as all the rest

    filesystem, path = fs.FileSystem.from_uri(root)
    return filesystem, path


def _adopt(filesystem: Any) -> Any:
    from pyarrow import fs

    if isinstance(filesystem, fs.FileSystem):
        return filesystem
    if any(base.__name__ == "AbstractFileSystem" for base in type(filesystem).__mro__):
        return fs.PyFileSystem(fs.FSSpecHandler(filesystem))
    raise PipelineError(
        f"filesystem must be one of pyarrow.fs or of fsspec, not a {type(filesystem).__name__}."
    )


def _read_local(descriptor: int, start: int, stop: int) -> Bytes:
    data, done = np.empty(stop - start, np.uint8), 0
    while done < len(data) and (count := os.preadv(descriptor, [data[done:].data], start + done)):
        done += count
    _expect(done == len(data))
    return data


def _read_remote(remote: Any, start: int, stop: int) -> Bytes:
    """PyArrow reports a full read even if S3's answer was short, so we mark the buffer's end."""

    def fill(data: Bytes, mark: Bytes) -> Bytes:
        data[-len(mark) :] = mark
        remote.seek(stop - len(data))
        _expect(remote.readinto(data) == len(data))
        return data

    if start == stop:
        return np.empty(0, np.uint8)
    mark = _MARK[start - stop :]
    data = fill(np.empty(stop - start, np.uint8), mark)
    if data[-1] == mark[-1]:  # by chance, or for want of data: a read over another mark tells which
        _expect(np.array_equal(fill(np.empty_like(mark), ~mark), data[-len(mark) :]))
    return data


def _expect(whole: bool) -> None:
    if not whole:
        raise OSError(errno.EIO, "fewer bytes arrived than were asked for")
