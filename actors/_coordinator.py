"""The coordinator actor. It hands out the routing table and collects cursors, off the data path."""

import os
from dataclasses import dataclass, field

from raydali._order.checkpoint import Checkpoint
from raydali._order.steps import Place
from raydali.actors._routing import Routing


@dataclass(frozen=True)
class Report:
    """Where a rank stands."""

    rank: int
    world_size: int
    state: Checkpoint
    origin: Place  # where it started, or last jumped to
    ticket: int  # drawn anew at each such start
    moved: bool  # by a step or a jump, since the shard was made


@dataclass
class Board:
    """The latest reports of one feed's ranks."""

    runs: dict[int, dict[int, Report]] = field(default_factory=dict)  # by world size, then rank
    world_size: int = 0  # of the run that moved last
    floor: Checkpoint | None = None  # what is known of the ranks that have not reported

    def post(self, report: Report) -> None:
        reports = self.runs.setdefault(report.world_size, {})
        earlier = reports.get(report.rank)
        if report == earlier:
            return
        restored = earlier is not None and earlier.ticket != report.ticket
        if restored or report.world_size != self.world_size:
            known = self.checkpoint()
            if known and not report.moved:  # it may be about to ask where to resume
                return
            if known and self.world_size:
                self.floor = _earliest([known, report.state.at(report.origin)])
            self.world_size = report.world_size
        if earlier and restored:  # that ends the earlier report's run, for all of its ranks
            for rank in [rank for rank, other in reports.items() if other.origin == earlier.origin]:
                del reports[rank]
        if report.moved or self.floor is None:
            reports[report.rank] = report

    def checkpoint(self) -> Checkpoint | None:
        """The newest state that every rank has reached."""
        states = [report.state for report in self.runs.get(self.world_size, {}).values()]
        if states and len(states) == self.world_size:
            return _earliest(states)
        return self.floor and _earliest([*states, self.floor])


def _earliest(states: list[Checkpoint]) -> Checkpoint:
    return min(states, key=lambda state: state.place)


class Coordinator:
    """When Ray restarts it, the driver and the ranks tell it again all that it knew."""

    def __init__(self) -> None:
        self._routing = Routing()
        self._boards: dict[int, Board] = {}

    def report(self, feed: int, report: Report, known_version: int) -> Routing | None:
        """Takes a rank's report, and returns the routing table if the rank's is out of date."""
        self._boards.setdefault(feed, Board()).post(report)
        return self._routing if self._routing.version > known_version else None

    def checkpoint(self, feed: int) -> Checkpoint | None:
        return self._boards.get(feed, Board()).checkpoint()

    def summary(self) -> tuple[int, int, dict[int, Checkpoint | None]]:
        """Its process, the version of its routing table, and the checkpoint of each feed."""
        checkpoints = {feed: board.checkpoint() for feed, board in self._boards.items()}
        return os.getpid(), self._routing.version, checkpoints

    def publish(self, routing: Routing, checkpoints: dict[int, Checkpoint | None]) -> None:
        if self._routing.version < 0:  # this is a fresh start
            for feed, checkpoint in checkpoints.items():
                self._boards.setdefault(feed, Board()).floor = checkpoint
        self._routing = routing
