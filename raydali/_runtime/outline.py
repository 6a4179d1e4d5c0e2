"""What a rank needs to know of a pipeline. It is small, whatever the size of the dataset."""

from dataclasses import dataclass

from raydali._checks import whole_number
from raydali._order.checkpoint import Checkpoint
from raydali._order.order import Order
from raydali._order.steps import Schedule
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

    def start_of(self, schedule: Schedule) -> Checkpoint:
        return self.start.at(schedule.settle(self.start.place))
