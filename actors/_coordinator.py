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


@dataclass
class Board:
    """The latest reports of one feed's ranks."""

    reports: dict[int, Report] = field(default_factory=dict)
    inherited: Checkpoint | None = None  # from before the coordinator was restarted

    def post(self, report: Report) -> None:
        earlier = self.reports.get(report.rank)
        if next(iter(self.reports.values()), report).world_size != report.world_size:
            self.reports, self.inherited = {}, None
        elif earlier and earlier.ticket != report.ticket:
            # A restore ends the run that the earlier report was part of, for all of its ranks.
            kept = {rank: r for rank, r in self.reports.items() if r.origin != earlier.origin}
            self.reports, self.inherited = kept, None
        self.reports[report.rank] = report

    def checkpoint(self) -> Checkpoint | None:
        """The newest state that every rank has reached."""
        reports = list(self.reports.values())
        states = [report.state for report in reports]
        if not reports or len(reports) < reports[0].world_size:
            if self.inherited is None:
                return None
            states.append(self.inherited)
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
                self._boards.setdefault(feed, Board()).inherited = checkpoint
        self._routing = routing
