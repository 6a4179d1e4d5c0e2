"""What a rank needs to know of a pipeline. It is small, whatever the size of the dataset."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raydali._checks import whole_number
from raydali._order.checkpoint import Checkpoint
from raydali._order.order import Order
from raydali._order.steps import Schedule
from raydali._runtime.requests import Request
from raydali.types import LastBatchPolicy


@dataclass(frozen=True)
class Outline:
    order: Order | None
    reader_name: str | None
    start: Checkpoint
    any_seed: bool  # the user chose none
    batch_size: int
    batch_is_global: bool
    policy: LastBatchPolicy
    prefetch_depth: int

    def schedule(self, rank: int, world_size: int) -> Schedule:
        rank, world_size = whole_number("rank", rank, 0), whole_number("world_size", world_size)
        size = self.batch_size * (1 if self.batch_is_global else world_size)
        return Schedule(self.order, size, self.policy, rank, world_size)

    def lanes(self, request: Request) -> NDArray[np.int64] | None:
        """The lane of each position, or None if any loader serves it as well as another."""
        if self.order is None:
            return None
        return self.order.lanes_of(
            request.seed, request.epoch, request.positions, self.order.longest
        )

    def start_of(self, schedule: Schedule) -> Checkpoint:
        return self.start.at(schedule.settle(self.start.place))
