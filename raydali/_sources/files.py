"""A dataset with one local file for each sample."""

import errno
import hashlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raydali import _native
from raydali._graph.samples import Samples
from raydali._order.hashing import fingerprint
from raydali._sources import Reading
from raydali.errors import DatasetError

# Failures that a network filesystem or a busy machine gets over, and the pauses before each retry.
_PASSING = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT, errno.EMFILE, errno.ENFILE}
_PAUSES_S = (0.05, 0.5, 2.0)


@dataclass(frozen=True)
class Files:
    """Labelled files. The names are packed in arrays, which the loaders on a node share."""

    root: bytes
    names: NDArray[np.uint8]
    ends: NDArray[np.int64]
    labels: NDArray[np.int32]
    fingerprint: int

    @classmethod
    def pack(cls, root: str, paths: Sequence[str], labels: Sequence[int]) -> "Files":
        """The files at `paths`, which are absolute or start from `root`."""
        base = os.fsencode(os.path.join(os.getcwd(), root, ""))
        full = [path if path.startswith(b"/") else base + path for path in map(os.fsencode, paths)]
        # Only what lies below the files' common folder counts, so that the dataset can move.
        first, last = min(full), max(full)  # what these two share, all do
        cut = first.rfind(b"/") + 1
        while not last.startswith(first[:cut]):
            cut = first.rfind(b"/", 0, cut - 1) + 1
        names = b"".join(path[cut:] for path in full)
        ends = np.cumsum([0, *(len(path) - cut for path in full)], dtype="<i8")
        numbers = np.array(labels, "<i4")
        digest = hashlib.sha256(names + ends.tobytes() + numbers.tobytes()).hexdigest()
        return cls(
            full[0][:cut], np.frombuffer(names, np.uint8), ends, numbers, fingerprint(digest)
        )

    def __len__(self) -> int:
        return len(self.labels)

    def describe(self, index: int) -> str:
        return os.fsdecode(self._path(index))

    def read(self, indices: NDArray[np.int64], reading: Reading) -> tuple[Samples, Samples]:
        paths = [self._path(index) for index in indices.tolist()]
        return _read_all(paths, reading), Samples(self.labels[indices, None])

    def _path(self, index: int) -> bytes:
        return self.root + self.names[self.ends[index] : self.ends[index + 1]].tobytes()


def _read_all(paths: list[bytes], reading: Reading) -> Samples:
    pauses = list(_PAUSES_S)
    while True:
        outcomes = _native.file_sizes(reading.threads, paths)
        if min(outcomes) >= 0:
            contents = Samples(reading.buffers.batch([(size,) for size in outcomes], np.uint8))
            outcomes = _native.read_files(reading.threads, paths, list(contents))
            if min(outcomes) >= 0:
                return contents
        path, error = next((p, -o) for p, o in zip(paths, outcomes, strict=True) if o < 0)
        if error not in _PASSING or not pauses:
            raise DatasetError(
                f"{os.fsdecode(path)} cannot be read on {os.uname().nodename}: "
                f"{os.strerror(error)}.\n"
                "Every listed file must be readable at that path wherever the pipeline runs."
            )
        time.sleep(pauses.pop(0))
