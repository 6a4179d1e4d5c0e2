"""Reading a batch of whole files at once."""

import functools
import os
from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from raydali import _native
from raydali._buffers import Buffers
from raydali._graph.samples import Samples
from raydali._storage.locations import Bytes, Location


def read_local(paths: list[bytes], threads: _native.Workers, buffers: Buffers) -> Samples:
    """In native threads, and into recycled memory."""
    outcomes = _native.file_sizes(threads, paths)
    if min(outcomes) >= 0:
        rooms = buffers.batch([(size,) for size in outcomes], np.uint8)
        if min(_native.read_files(threads, paths, list(rooms))) >= 0:
            return Samples(rooms)
    # One by one, to retry or to name the one that failed.
    attempts = ((path, functools.partial(_read_one, path, threads)) for path in paths)
    return Samples([Location(os.fsdecode(path)).attempt(read) for path, read in attempts])


def read_remote(locations: Sequence[Location], requests: Executor) -> Samples:
    contents = requests.map(Location.read, locations)
    return Samples([np.frombuffer(data, np.uint8) for data in contents])


def _read_one(path: bytes, threads: _native.Workers) -> Bytes:
    data = np.empty(_checked(*_native.file_sizes(threads, [path])), np.uint8)
    _checked(*_native.read_files(threads, [path], [data]))
    return data


def _checked(outcome: int) -> int:
    if outcome < 0:
        raise OSError(-outcome, os.strerror(-outcome))
    return outcome
