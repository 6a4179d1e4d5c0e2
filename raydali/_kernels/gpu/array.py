"""An array on the GPU, as kernels pass it on and as other libraries read it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NoReturn

import cupy
import numpy as np
from cupy import cuda

from raydali._kernels.gpu.memory import Lease

if TYPE_CHECKING:
    from raydali._kernels.gpu.device import Device

_DLPACK_CUDA = 2


class DeviceArray:
    """It offers views of itself and no arithmetic, so all work on the GPU goes through a `Device`.

    By the time that a consumer holds one, its values are complete, for any stream to read.
    """

    def __init__(self, array: Any, lease: Lease, device: Device) -> None:
        self._array = array
        self.lease = lease
        self.device = device
        self.address: int = array.data.ptr
        self.shape: tuple[int, ...] = array.shape
        self.strides: tuple[int, ...] = array.strides
        self.dtype: np.dtype[Any] = array.dtype
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize

    @classmethod
    def within(
        cls, lease: Lease, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], device: Device
    ) -> DeviceArray:
        # As the memory's owner, the lease lasts as long as any tensor that DLPack makes of it.
        memory = cuda.UnownedMemory(lease.address, lease.block.memory.size, lease, device.id)
        return cls(cupy.ndarray(shape, dtype, cuda.MemoryPointer(memory, offset)), lease, device)

    @property
    def flags(self) -> Any:
        return self._array.flags

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> DeviceArray:
        return self._view(self._array[key])

    def transpose(self, *axes: Any) -> DeviceArray:
        return self._view(self._array.transpose(*axes))

    def reshape(self, *shape: Any) -> DeviceArray:
        return self._view(self._array.reshape(*shape))

    def copy_to(self, address: int, stream: int) -> None:
        """Queues a copy to other memory of this GPU, on a stream of the consumer's."""
        with self.device.current():
            self.device.move(address, self.address, self.nbytes, stream)
            copied = cuda.Event(block=True, disable_timing=True)
            cuda.runtime.eventRecord(copied.ptr, stream)
        self.lease.block.fences.append(copied)

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        self.lease.block.lent = True
        with self.device.current():
            return self._array.__dlpack__(stream=-1, **options)  # -1: there is nothing to wait for

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.device.id

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self.lease.block.lent = True
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "strides": None if self.flags.c_contiguous else self.strides,
            "data": (self.address if self.size else 0, False),
            "stream": None,  # there is nothing to wait for
            "version": 3,
        }

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("NumPy cannot read an array on the GPU. Use Samples.on_host().")

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on GPU {self.device.id}>"

    def _view(self, array: Any) -> DeviceArray:
        assert array.data.mem is self._array.data.mem, "CuPy made a copy, on a stream of its own"
        return DeviceArray(array, self.lease, self.device)
