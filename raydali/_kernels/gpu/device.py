"""One GPU's streams and memory: making arrays, copying them, and launching kernels.

Each batch has a stream to itself, so one batch decodes while another is augmented or copied out.
It keeps all the memory that it has used until that stream is idle.
"""

import collections
import contextlib
import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import resources
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np
from cupy import cuda

from raydali._graph.samples import Array
from raydali._kernels.gpu.array import DeviceArray
from raydali._kernels.gpu.memory import Lease, OutOfMemory, Pool
from raydali.errors import PipelineError

# A fused multiply-add rounds differently, and would part these results from the CPU's.
OPTIONS = ("--std=c++17", "--fmad=false")

_THREADS = 256  # in a block
_MOST_BLOCKS = 4096  # for one sample. In a larger one, each thread takes several pixels
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_FLOATS = {2: "Half", 4: "float", 8: "double"}


def source_code(source: np.dtype[Any], target: np.dtype[Any]) -> str:
    """The kernels that read one type and write another."""
    types = f"#define SOURCE {_c_type(source)}\n#define TARGET {_c_type(target)}\n"
    return types + resources.files("raydali._kernels.gpu").joinpath("kernels.cu").read_text("utf-8")


def _c_type(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "iu":
        return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_INTEGERS[dtype.itemsize]}"
    return "bool" if dtype.kind == "b" else _FLOATS[dtype.itemsize]


@dataclass
class _Batch:
    stream: Any
    held: list[object] = field(default_factory=list)
    samples: int = 0


class Device:
    """Several threads may use it at once. All that queues work must be called within `batch`."""

    def __init__(self, device_id: int | None) -> None:
        self.id: int = cuda.runtime.getDevice() if device_id is None else device_id
        self._memory = Pool(cuda.Memory, "device memory")
        self._pinned = Pool(cuda.PinnedMemory, "pinned host memory")
        self._streams: collections.deque[Any] = collections.deque()  # the idle ones
        self._kernels: dict[tuple[str, np.dtype[Any], np.dtype[Any]], Any] = {}
        self._thread = threading.local()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Makes this the thread's GPU for a while."""
        # Going back with setDevice would put a context, of hundreds of megabytes, on GPU 0.
        before = cuda.driver.ctxGetCurrent()
        cuda.runtime.setDevice(self.id)
        try:
            yield
        finally:
            # GPU 0 is the default anyway, and CuPy binds a thread's context only the first time.
            if before or self.id:
                cuda.driver.ctxSetCurrent(before)

    def free_and_total(self) -> tuple[int, int]:
        """The bytes of the GPU's memory, whichever process holds them."""
        with self.current():
            free, total = cuda.runtime.memGetInfo()
        return free, total

    @contextlib.contextmanager
    def batch(self, samples: int = 0) -> Iterator[None]:
        """At the end of a thread's outermost one, its work is complete."""
        with contextlib.nullcontext() if hasattr(self._thread, "batch") else self._outermost():
            self._batch.samples = max(self._batch.samples, samples)
            try:
                yield
            except OutOfMemory as wanted:
                free, total = self.free_and_total()
                raise PipelineError(
                    f"GPU {self.id} cannot get {wanted} for a batch of {self._batch.samples} "
                    f"samples; {free / 1e6:,.0f} of its {total / 1e6:,.0f} MB are free.\n"
                    "Lower batch_size (global_batch_size, if set) or prefetch_queue_depth. "
                    "If loaders share the GPU, raise gpus_per_loader."
                ) from None

    @contextlib.contextmanager
    def _outermost(self) -> Iterator[None]:
        with self.current():
            try:
                stream = self._streams.pop()
            except IndexError:
                stream = cuda.Stream(non_blocking=True)  # or it would wait for training's stream
            self._thread.batch = _Batch(stream)
            try:
                yield
            finally:
                try:
                    self.wait()
                finally:
                    del self._thread.batch
                    self._streams.append(stream)

    @property
    def _batch(self) -> _Batch:
        batch: _Batch = self._thread.batch
        return batch

    @property
    def stream(self) -> int:
        """The handle of this batch's stream."""
        return int(self._batch.stream.ptr)

    def wait(self) -> None:
        """Sleeps until this batch's work so far is done. Synchronising the stream would spin."""
        done = cuda.Event(block=True, disable_timing=True)
        cuda.runtime.eventRecord(done.ptr, self.stream)
        done.synchronize()

    def hold(self, arrays: object) -> None:
        """Keeps memory that queued work reads from being recycled before the batch ends."""
        self._batch.held.append(arrays)

    def reserve(self, size: int) -> Lease:
        self.hold(lease := self._memory.take(size))
        return lease

    def empty(
        self, shapes: Sequence[tuple[int, ...]], dtype: np.dtype[Any]
    ) -> tuple[Any, list[int]]:
        """Room for samples, as one array if their shapes are equal, and the address of each."""
        offsets = _offsets(shapes, dtype)
        lease = self.reserve(offsets.pop())
        addresses = [lease.address + offset for offset in offsets]
        if len(set(shapes)) == 1:
            return DeviceArray.within(lease, 0, (len(shapes), *shapes[0]), dtype, self), addresses
        places = zip(offsets, shapes, strict=True)
        return [
            DeviceArray.within(lease, at, shape, dtype, self) for at, shape in places
        ], addresses

    def upload(self, arrays: Sequence[Array]) -> tuple[Any, list[int]]:
        """As `empty`, filled with `arrays` of one type, by one copy from pinned memory."""
        shapes, dtype = [array.shape for array in arrays], arrays[0].dtype
        data, addresses = self.empty(shapes, dtype)
        pinned, places = self._staging(shapes, dtype)
        for place, array in zip(places, arrays, strict=True):
            place[...] = array
        self.move(addresses[0], pinned.ctypes.data, pinned.nbytes, self.stream)
        return data, addresses

    def download(self, arrays: Sequence[DeviceArray]) -> list[Array]:
        """Copies of contiguous `arrays` of one type, in pinned memory. It needs no `batch`."""
        with self.batch():
            for block in {array.lease.block for array in arrays}:
                block.settle()  # a consumer may have written to it
            pinned, places = self._staging([array.shape for array in arrays], arrays[0].dtype)
            self.gather(pinned.ctypes.data, arrays)
            self.wait()
        return places

    def gather(self, target: int, arrays: Sequence[DeviceArray]) -> None:
        """Lays contiguous `arrays` end to end, on either side of the bus. Neighbours go as one."""
        self.hold(arrays)
        lease, source, size = arrays[0].lease, arrays[0].address, 0
        for array in arrays:
            assert array.flags.c_contiguous
            if array.lease is not lease or array.address != source + size:
                self.move(target, source, size, self.stream)
                target, lease, source, size = target + size, array.lease, array.address, 0
            size += array.nbytes
        self.move(target, source, size, self.stream)

    def move(self, target: int, source: int, size: int, stream: int) -> None:
        if size:
            cuda.runtime.memcpyAsync(target, source, size, cuda.runtime.memcpyDefault, stream)

    def table(self, rows: Array) -> Array:
        """Uploads an array, and returns the address of each of its rows."""
        _, (address,) = self.upload([rows])
        return address + np.arange(len(rows)) * (rows.nbytes // len(rows))

    def launch(
        self, name: str, source: np.dtype[Any], target: np.dtype[Any], jobs: Array, pixels: int
    ) -> None:
        """Runs a kernel of kernels.cu on all `jobs`, of which the largest makes `pixels`."""
        if (key := (name, source, target)) not in self._kernels:
            module = cupy.RawModule(code=source_code(source, target), options=OPTIONS)
            self._kernels[key] = module.get_function(name)
        _, (address,) = self.upload([jobs.view(np.uint8)])
        grid = len(jobs), min(-(-pixels // _THREADS), _MOST_BLOCKS)
        with self._batch.stream:
            self._kernels[key](grid, (_THREADS,), (np.uint64(address),))

    def _staging(
        self, shapes: Sequence[tuple[int, ...]], dtype: np.dtype[Any]
    ) -> tuple[Array, list[Array]]:
        """Pinned memory that is laid out as `empty` does it: all its bytes, and each sample."""
        offsets = _offsets(shapes, dtype)
        size = offsets.pop()
        self.hold(lease := self._pinned.take(size))
        layout = {"data": (lease.address, False), "shape": (size,), "typestr": "|u1", "version": 3}
        pinned = np.asarray(SimpleNamespace(__array_interface__=layout, lease=lease))
        places = zip(shapes, offsets, strict=True)
        return pinned, [np.ndarray(shape, dtype, pinned, offset) for shape, offset in places]


def _offsets(shapes: Sequence[tuple[int, ...]], dtype: np.dtype[Any]) -> list[int]:
    """Where each sample starts, and then where the last one ends."""
    return [0, *itertools.accumulate(math.prod(shape) * dtype.itemsize for shape in shapes)]
