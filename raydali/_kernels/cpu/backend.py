"""The threads and the memory that kernels work with."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from raydali import _native
from raydali._buffers import Buffers

T = TypeVar("T")


class Cpu:
    """`threads` cores' worth of workers. Several batches may use them at once."""

    def __init__(self, threads: int) -> None:
        self.workers = _native.Workers(threads)
        self.buffers = Buffers()
        self._python = ThreadPoolExecutor(threads, "raydali-kernel")

    def each(self, work: Callable[[int], T], samples: Iterable[int]) -> list[T]:
        """`work` for each sample, in parallel as far as NumPy and Pillow release the GIL."""
        return list(self._python.map(work, samples))
