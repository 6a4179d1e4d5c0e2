"""Datasets, one module per storage format, behind one protocol."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from raydali._graph.samples import Samples
from raydali._native import Workers


class Source(Protocol):
    """A listed dataset. It is listed once per job, and pickled for the loaders."""

    @property
    def fingerprint(self) -> int:
        """A hash of which samples there are, wherever they are stored."""

    def __len__(self) -> int: ...

    def read(self, indices: NDArray[np.int64], readers: Workers) -> tuple[Samples, ...]:
        """The reader's outputs for these samples."""

    def describe(self, index: int) -> str:
        """Where a user finds this sample."""
