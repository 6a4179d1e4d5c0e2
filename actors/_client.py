"""The executor of a shard whose batches come from loaders."""

import asyncio
import concurrent.futures
from typing import Any

from raydali._order.checkpoint import Checkpoint
from raydali._order.steps import Schedule
from raydali._runtime.equipment import Equipment, gpu_if_present
from raydali._runtime.executor import OVERLAP
from raydali._runtime.outline import Outline
from raydali._runtime.plan import Finish
from raydali._runtime.requests import Request, Result
from raydali.actors._dispatch import Dispatcher
from raydali.actors._link import Link
from raydali.actors._routing import Route, home
from raydali.actors._session import Session
from raydali.errors import LoaderUnavailableError

_FINISH_THREADS = 2


class RemoteExecutor:
    """Sends each request to the loaders, in pieces if its positions have homes, and finishes it."""

    def __init__(
        self,
        coordinator: Any,
        feed: int,
        finish: Finish,
        outline: Outline,
        schedule: Schedule,
        timeout: float,
    ) -> None:
        seat = feed, schedule.rank, schedule.world_size
        self._session = Session()
        self._link = Link(self._session, coordinator, *seat, outline.start_of(schedule))
        self._dispatcher = Dispatcher(self._session, self._link, *seat)
        self._finish = finish
        self._outline = outline
        self._timeout = timeout
        gpu = gpu_if_present(_FINISH_THREADS, None, decodes=False) if finish.wants_gpu else None
        self._equipment = Equipment(_FINISH_THREADS, gpu)
        self._finisher = concurrent.futures.ThreadPoolExecutor(1, "raydali-finish")

    @property
    def capacity(self) -> int:
        # One more than the loaders work on, for the batch that is being finished here.
        return OVERLAP * len(self._dispatcher.own_loaders()) + 1

    def submit(self, request: Request) -> concurrent.futures.Future[Result]:
        return self._session.spawn(self._serve(request))

    def wait(self, future: concurrent.futures.Future[Result]) -> Result:
        if concurrent.futures.wait([future], self._timeout).not_done:
            loaders = len(self._link.routes)
            cause = f"{loaders} are running, but are stuck" if loaders else "none is running"
            raise LoaderUnavailableError(
                f"No loader has delivered a batch in {self._timeout:g} seconds: {cause}.\n"
                "Look at cluster.status() and the driver's log, or raise Cluster(timeout=). "
                "state_dict() is still good to save."
            )
        return future.result()

    def note(self, state: Checkpoint, *, jumped: bool) -> None:
        self._link.note(state, jumped)

    def close(self) -> None:
        self._link.close()
        self._finisher.shutdown(wait=False)

    async def _serve(self, request: Request) -> Result:
        parts = self._split(request)
        fetches = (
            self._dispatcher.fetch(request.take(places), route) for route, places in parts.items()
        )
        pieces = await asyncio.gather(*fetches)
        sent = Result.merge(pieces, list(parts.values()))
        finishing = self._finisher.submit(self._finish.run, request, sent, self._equipment)
        return await asyncio.wrap_future(finishing)

    def _split(self, request: Request) -> dict[Route | None, list[int]]:
        """The places in the batch that each home is to fill."""
        wanted = self._outline.lanes(request)
        if wanted is None or not self._link.routes:
            return {None: list(range(len(request.positions)))}
        lanes = wanted.tolist()
        homes = {lane: home(self._link.routes, lane) for lane in set(lanes)}
        parts: dict[Route | None, list[int]] = {}
        for place, lane in enumerate(lanes):
            parts.setdefault(homes[lane], []).append(place)
        return parts
