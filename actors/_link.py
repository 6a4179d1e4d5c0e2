"""A rank's link to the coordinator: cursors go up, and the routing table comes down."""

import secrets
from dataclasses import replace
from typing import Any

from raydali._order.checkpoint import Checkpoint
from raydali.actors._coordinator import Report
from raydali.actors._routing import Route, Routing
from raydali.actors._session import Disconnected, Session
from raydali.actors._waiting import Signal

_BEAT_S = 1.0
_SHUN_S = 2.0
_HURRIED_BEAT_S = 0.1  # while there is no loader to ask


class Link:
    """Only `note` and `close` may be called from outside the session's thread."""

    def __init__(
        self,
        session: Session,
        coordinator: Any,
        feed: int,
        rank: int,
        world_size: int,
        start: Checkpoint,
    ) -> None:
        self.routes: list[Route] = []  # the loaders that serve the feed, as far as we know
        self.changed = Signal()
        self.severed = False  # the cluster or the shard is closed, so no loader will come

        self._session = session
        self._coordinator = coordinator
        self._feed = feed
        self._report = Report(rank, world_size, start, start.place, secrets.randbits(64), False)
        self._routing = Routing()
        self._shunned: set[Route] = set()
        self._hurry = Signal()
        self._urgent = False
        self._beating = session.spawn(self._beat())

    def note(self, state: Checkpoint, jumped: bool) -> None:
        origin: dict[str, Any] = (
            {"origin": state.place, "ticket": secrets.randbits(64)} if jumped else {}
        )
        self._report = replace(self._report, state=state, moved=True, **origin)
        if jumped or state.cursor == 0:  # a job may end with its epoch, before the next beat
            self._session.loop.call_soon_threadsafe(self._beat_now)

    def shun(self, route: Route, for_good: bool) -> None:
        """Stops using a loader at once: for good, or for a while if it may only be out of reach."""

        def pardon() -> None:
            self._shunned.discard(route)
            self._update()

        self._shunned.add(route)
        self._update()
        self._beat_now()
        if not for_good:
            self._session.loop.call_later(_SHUN_S, pardon)

    def close(self) -> None:
        self.severed = True
        self._beating.cancel()
        self._session.spawn(self._send())

    def _beat_now(self) -> None:
        self._urgent = True  # in case a beat is under way, with an older report
        self._hurry.send()

    async def _beat(self) -> None:
        try:
            while True:
                self._urgent = False
                if routing := await self._send():  # while the coordinator restarts, this waits
                    self._routing = routing
                    self._update()
                if not self._urgent:
                    await self._hurry.wait(_BEAT_S if self.routes else _HURRIED_BEAT_S)
        except Disconnected:
            self.severed = True
            self.changed.send()

    async def _send(self) -> Routing | None:
        report, version = self._report, self._routing.version
        routing: Routing | None = await self._session.insist(
            self._coordinator.report, self._feed, report, version
        )
        return routing

    def _update(self) -> None:
        serving = self._routing.serving(self._feed)
        self._shunned.intersection_update(serving)
        self.routes = [route for route in serving if route not in self._shunned]
        self.changed.send()
