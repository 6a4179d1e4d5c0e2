"""Datasets, one module per storage format, behind one protocol."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from raydali._buffers import Buffers
from raydali._graph.samples import Samples
from raydali._native import Workers

_LEAST_THREADS = 4  # they mostly wait, and for long on a network filesystem


class Reading:
    """The threads and the memory that sources read with."""

    def __init__(self, threads: int) -> None:
        self.threads = Workers(max(threads, _LEAST_THREADS))
        self.buffers = Buffers()


class Source(Protocol):
    """A listed dataset. It is listed once per job, and pickled for the loaders."""

    @property
    def fingerprint(self) -> int:
        """A hash of which samples there are, wherever they are stored."""

    def __len__(self) -> int: ...

    def read(self, indices: NDArray[np.int64], reading: Reading) -> tuple[Samples, ...]:
        """The reader's outputs for these samples."""

    def describe(self, index: int) -> str:
        """Where a user finds this sample."""
