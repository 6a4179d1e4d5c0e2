"""The threads and the memory that kernels work with on the CPU."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from raydali import _native
from raydali._buffers import Buffers
from raydali._graph.samples import Samples
from raydali._kernels.cpu.render import render
from raydali._kernels.view import View

T = TypeVar("T")


class Cpu:
    """A `Backend` with `threads` cores' worth of workers. Several batches may use it at once."""

    def __init__(self, threads: int) -> None:
        self.workers = _native.Workers(threads)
        self.buffers = Buffers()
        self._python = ThreadPoolExecutor(threads, "raydali-kernel")

    def each(self, work: Callable[[int], T], samples: Iterable[int]) -> list[T]:
        """`work` for each sample, in parallel as far as NumPy and Pillow release the GIL."""
        return list(self._python.map(work, samples))

    def batch(self) -> AbstractContextManager[None]:
        return nullcontext()

    def fetch(self, samples: Samples) -> Samples:
        return samples.on_host()

    def copy(self, samples: Samples) -> Samples:
        samples = samples.on_host()
        data = self.buffers.batch([sample.shape for sample in samples], samples[0].dtype)
        for place, sample in zip(Samples(data), samples, strict=True):
            place[...] = sample
        return Samples(data, samples.layout)

    def render(self, view: View) -> Samples:
        return render(view, self)
