"""A pipeline's outputs, with DALI's methods."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from raydali._graph.samples import Array, Samples
from raydali.errors import PipelineError
from raydali.types import DALIDataType, to_dali_type

__all__ = ["Tensor", "TensorCPU", "TensorList", "TensorListCPU"]


class Tensor:
    """One array. NumPy reads it directly, and frameworks read it through DLPack."""

    def __init__(self, array: Array, layout: str = "") -> None:
        self._array = array
        self._layout = layout

    @property
    def dtype(self) -> DALIDataType:
        return to_dali_type(self._array.dtype)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def ndim(self) -> int:
        return self._array.ndim

    def layout(self) -> str:
        """The meaning of each axis, such as "HWC", or "" if there is none."""
        return self._layout

    def as_cpu(self) -> "Tensor":
        return self

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __repr__(self) -> str:
        return f"Tensor({self._array!r}, layout={self._layout!r})"


class TensorList:
    """One output for a batch of samples, whose shapes may differ.

    The memory is the caller's: it stays valid for as long as anything refers to it, and may be
    written to.
    """

    def __init__(self, samples: Samples) -> None:
        self._samples = samples

    @property
    def dtype(self) -> DALIDataType:
        return to_dali_type(self._samples[0].dtype)

    def shape(self) -> list[tuple[int, ...]]:
        """The shape of each sample."""
        return [sample.shape for sample in self._samples]

    def ndim(self) -> int:
        """The number of axes of a sample."""
        return self._samples[0].ndim

    def layout(self) -> str:
        """The meaning of each axis of a sample, such as "HWC", or "" if there is none."""
        return self._samples.layout

    def is_dense_tensor(self) -> bool:
        """Whether all samples have one shape, so that `as_array` works."""
        return isinstance(self._samples.data, np.ndarray)

    def at(self, index: int) -> Array:
        """One sample, as a NumPy array."""
        return self._samples[index]

    def as_array(self) -> Array:
        """The whole batch as one NumPy array, without a copy."""
        if isinstance(self._samples.data, np.ndarray):
            return self._samples.data
        first, other, *_ = dict.fromkeys(self.shape())
        raise PipelineError(
            f"The samples have different shapes, such as {first} and {other}, so they cannot form "
            "one array.\nResize or crop them to one size in the pipeline, or read each with .at(i)."
        )

    def as_tensor(self) -> Tensor:
        """The whole batch as one tensor, without a copy."""
        return Tensor(self.as_array(), self.layout() and "N" + self.layout())

    def as_cpu(self) -> "TensorList":
        return self

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Tensor:
        return Tensor(self.at(index), self.layout())

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return self.as_tensor().__array__(dtype, copy)

    def __repr__(self) -> str:
        shape = self.at(0).shape if self.is_dense_tensor() else "varying"
        return f"<TensorList of {len(self)} {self.dtype.name} samples, shape {shape}>"


TensorCPU = Tensor
TensorListCPU = TensorList
