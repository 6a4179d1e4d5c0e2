"""The value on an edge of the graph: a batch of arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Samples:
    """One array with the batch as its first axis, or else an array for each sample."""

    data: Array | Sequence[Array]
    layout: str = ""

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, sample: int) -> Array:
        # The ellipsis keeps a scalar sample an array.
        return self.data[sample] if isinstance(self.data, Sequence) else self.data[sample, ...]

    def __iter__(self) -> Iterator[Array]:
        return (self[sample] for sample in range(len(self)))

    @property
    def nbytes(self) -> int:
        return (
            sum(a.nbytes for a in self.data)
            if isinstance(self.data, Sequence)
            else self.data.nbytes
        )


class SampleError(Exception):
    """A kernel cannot handle the sample at this place in its batch. The plan says which it is."""

    def __init__(self, sample: int, cause: str) -> None:
        super().__init__(sample, cause)
        self.sample = sample
        self.cause = cause


class BadBytes(SampleError):
    """The fault is in the sample's data, and not in the pipeline."""
