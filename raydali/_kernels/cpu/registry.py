"""The table of kernels, and what each is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from raydali._graph.draws import Draws
from raydali._graph.samples import Array, SampleError, Samples
from raydali._kernels.cpu.backend import Cpu

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
Argument: TypeAlias = Samples | float | tuple[float, ...]  # per sample, or the same for all

KERNELS: dict[str, Callable[..., Any]] = {}
FUSING: set[str] = set()


def kernel(op: str, *, fuses: bool = False) -> Callable[[Kernel], Kernel]:
    """Registers `function(context, *inputs, **args)` as the kernel of the nodes named `op`.

    One that `fuses` may be given a `View` as its first input. Any may return one.
    """

    def register(function: Kernel) -> Kernel:
        KERNELS[op] = function
        if fuses:
            FUSING.add(op)
        return function

    return register


@dataclass(frozen=True)
class Context:
    """The batch that is being made."""

    cpu: Cpu
    seed: int
    shard_id: int
    epoch: int
    positions: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.positions)

    def uniform(self, draws: Draws, count: int) -> NDArray[np.float64]:
        """`count` numbers in [0, 1) for each sample."""
        return draws.uniform(self.seed, self.shard_id, self.epoch, self.positions, count)

    def rows(
        self, name: str, value: Argument, width: int | None = None, dtype: DTypeLike = np.float32
    ) -> Array:
        """An argument as one row per sample. A single number is repeated to fill `width`."""
        if isinstance(value, Samples):
            sizes = np.array([sample.size for sample in value])
            require(sizes == sizes[0], f"{name} must have as many values for every sample")
            table = np.asarray(value.data, dtype).reshape(len(self), -1)
            require(np.isfinite(table), f"{name} must be finite")
        else:
            table = np.array(value, dtype, ndmin=2)
        if table.shape[1] not in (1, width or table.shape[1]):
            raise SampleError(0, f"{name} has {table.shape[1]} values, and needs {width}")
        return np.broadcast_to(table, (len(self), width or table.shape[1]))


def require(holds: Array, cause: str | Callable[[int], str]) -> None:
    """Raises for the first sample whose row of `holds` is not all true."""
    if not holds.all():
        sample = int(holds.reshape(len(holds), -1).all(axis=1).argmin())
        raise SampleError(sample, cause if isinstance(cause, str) else cause(sample))
