"""A reader: a listed dataset, and the order in which it is read."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from raydali._graph.node import DataNode, Origin
from raydali._graph.samples import Samples
from raydali._order.order import Order
from raydali._sources import Reading, Source
from raydali.errors import DatasetError


@dataclass(frozen=True)
class Reader:
    serial: int
    origin: Origin
    name: str
    source: Source
    order: Order

    @classmethod
    def open(cls, node: DataNode, ordinal: int) -> "Reader":
        """Lists the dataset of a "reader" node."""
        list_dataset: Callable[[], Source] = node.args["list_dataset"]
        source = list_dataset()
        order = replace(node.args["order"], size=len(source), ordinal=ordinal)
        if order.shortest == 0:
            raise DatasetError(
                f"{node.origin} has {order.size:,} samples, too few for num_shards="
                f"{order.num_shards}.\n"
                "Use fewer shards, or pipe.shard(rank, world_size), which pads."
            )
        return cls(node.serial, node.origin, node.name or f"reader_{ordinal}", source, order)

    def indices(
        self, seed: int, epoch: int, positions: NDArray[np.int64], epoch_size: int, reading: Reading
    ) -> NDArray[np.int64]:
        """The samples at `positions`. This is the moment to start on the reads that will follow."""
        return self.order.indices(seed, epoch, positions, epoch_size)

    def read(self, indices: NDArray[np.int64], reading: Reading) -> tuple[Samples, ...]:
        """Raises `BadBytes` for a record that is damaged."""
        return self.source.read(indices, reading)
