"""The driver's supervision: it keeps the wanted number of loaders alive, and publishes them.

Everything here runs on the session's background thread.
"""

import asyncio
import collections
import contextlib
import itertools
import logging
import time
from collections.abc import Awaitable, Coroutine
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raydali._order.checkpoint import Checkpoint
from raydali._runtime.executor import OVERLAP
from raydali._runtime.plan import Plan
from raydali.actors._coordinator import Coordinator
from raydali.actors._loader import Loader, LoaderStatus
from raydali.actors._routing import Route, Routing
from raydali.actors._session import Disconnected, Session
from raydali.actors._waiting import Patience, Signal

logger = logging.getLogger("raydali")

TICK_S = 0.25
_FROZEN_S = 5.0  # the least silence for which an actor is killed
_RETIRE_S = 3.0  # for the ranks to hear that a loader is leaving, and to get their last batches
_RATE_TICKS = 12

_LoaderActor = ray.remote(concurrency_groups={"control": 1})(Loader)  # type: ignore[call-overload]
_CoordinatorActor = ray.remote(Coordinator)


class Frozen(Exception):
    """An actor is alive, but does not answer."""


class Pool:
    def __init__(
        self, session: Session, threads: int, resources: dict[str, float], timeout: float
    ) -> None:
        self.statuses: dict[int, LoaderStatus] = {}
        self.failed_starts = 0  # in a row
        self.last_failure = ""
        self.coordinator_pid = 0
        self.changed = Signal()

        self._session = session
        self._threads = threads
        self._resources = resources
        self._timeout = timeout
        self._plans: list[Any] = []  # in the object store, by feed
        self._numbers = itertools.count()
        self._slots: list[asyncio.Task[None]] = []  # each keeps one loader alive
        self._tasks: set[asyncio.Task[None]] = set()
        self._routes: dict[asyncio.Task[Any] | None, Route] = {}  # by slot
        self._version = 0
        self._published = -1
        self._checkpoints: dict[int, Checkpoint | None] = {}  # for a restarted coordinator
        # On the driver's node, which the job cannot outlive anyway.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        self.coordinator: Any = _CoordinatorActor.options(
            num_cpus=0, max_restarts=-1, scheduling_strategy=here
        ).remote()
        session.loop.call_soon_threadsafe(self._start, self._keep_coordinator())

    @property
    def wanted(self) -> int:
        return len(self._slots)

    @property
    def settled(self) -> bool:
        """Whether all the wanted loaders are ready, and the ranks can find them."""
        return len(self._routes) == self.wanted and self.informed

    @property
    def informed(self) -> bool:
        """Whether the loaders that are ready have every plan, and the ranks can know it."""
        loaded = all(route.feeds == len(self._plans) for route in self._routes.values())
        return loaded and self._published == self._version

    async def resize(self, wanted: int) -> None:
        self.failed_starts = 0
        while len(self._slots) < wanted:
            self._slots.append(self._start(self._keep_loader()))
        self._slots.sort(key=lambda slot: slot not in self._routes)  # pending ones go first
        while len(self._slots) > wanted:
            slot = self._slots.pop()
            self._session.loop.call_later(_RETIRE_S if slot in self._routes else 0, slot.cancel)
            self._route(slot, None)

    async def add(self, plan: Plan) -> int:
        """Has the loaders take up a plan, and returns its feed's number."""
        self._session.check()
        self._plans.append(ray.put(plan))
        self.changed.send()
        return len(self._plans) - 1

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._kill(self.coordinator)
        self._slots.clear()
        self._plans.clear()

    def _start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        def finished(task: "asyncio.Task[None]") -> None:
            self._tasks.discard(task)
            if not task.cancelled() and not isinstance(error := task.exception(), Disconnected):
                logger.error("The cluster's supervision has failed.", exc_info=error)

        task = self._session.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(finished)
        return task

    async def _keep_loader(self) -> None:
        slot = asyncio.current_task()
        while True:
            self._session.check()
            # Ray's own restart would hold up the callers, who can do better elsewhere.
            actor = _LoaderActor.options(
                num_cpus=self._resources["CPU"],
                num_gpus=self._resources["GPU"],
                max_concurrency=OVERLAP,
                max_restarts=0,
                scheduling_strategy="SPREAD",
            ).remote(self._threads)
            try:
                await self._tend(slot, Route(next(self._numbers), actor, feeds=0))
            except (RayError, Frozen) as fault:
                self.failed_starts += slot not in self._routes
                self.last_failure = str(fault)
                logger.warning("A loader is lost, and will be replaced: %.300s", _gist(fault))
            finally:
                self._route(slot, None)
                self._kill(actor)
            if slot not in self._slots:  # it was retiring
                await asyncio.Future()
            await asyncio.sleep(min(self.failed_starts * TICK_S, _FROZEN_S))

    async def _tend(self, slot: "asyncio.Task[Any] | None", route: Route) -> None:
        """Gives a loader its plans and takes its pulse, until it fails."""
        status, _ = await self._session.call(route.actor.status)  # Ray may need to find room first
        history: collections.deque[tuple[float, int]] = collections.deque(maxlen=_RATE_TICKS)
        patience = Patience(_FROZEN_S, _FROZEN_S)
        while True:
            while route.feeds < len(self._plans):
                loading = self._session.call(
                    route.actor.load, route.feeds, self._plans[route.feeds]
                )
                await _answer(loading, Patience(0, at_first=60 * _FROZEN_S))
                route = replace(route, feeds=route.feeds + 1)
            if slot in self._slots:
                history.append((time.monotonic(), status.samples))
                (then, before), (now, _) = history[0], history[-1]
                self._route(slot, route)
                rate = (status.samples - before) / (now - then) if now > then else 0.0
                self.statuses[route.number] = replace(status, rate=rate)
            await asyncio.sleep(TICK_S)
            status, busy = await _answer(self._session.call(route.actor.status), patience)
            if busy > max(self._timeout, _FROZEN_S):  # as on a read from a hung filesystem
                raise Frozen(f"it has been stuck on one batch for {busy:.0f} seconds")

    def _route(self, slot: "asyncio.Task[Any] | None", route: Route | None) -> None:
        if self._routes.get(slot) is route:
            return
        if route:
            self._routes[slot] = route
            self.failed_starts = 0
        else:
            self.statuses.pop(self._routes.pop(slot).number)
        self._version += 1
        self.changed.send()

    async def _keep_coordinator(self) -> None:
        call = self._session.insist
        patience = Patience(_FROZEN_S, at_first=60 * _FROZEN_S)
        while True:
            try:
                pid, version, latest = await _answer(call(self.coordinator.summary), patience)
                if version >= 0:  # or else it is new, and is to be told what the last one knew
                    self._checkpoints = latest
                if version != self._version:
                    routes = sorted(self._routes.values(), key=lambda route: route.number)
                    routing = Routing(version := self._version, tuple(routes))
                    await _answer(
                        call(self.coordinator.publish, routing, self._checkpoints), patience
                    )
                self.coordinator_pid, self._published = pid, version
                self.changed.send()
            except Frozen:
                self._kill(self.coordinator, restart=True)
                patience = Patience(_FROZEN_S, at_first=60 * _FROZEN_S)
            if self._published == self._version:
                await self.changed.wait(2 * TICK_S)

    def _kill(self, actor: Any, restart: bool = False) -> None:
        with contextlib.suppress(Disconnected):
            self._session.check()
            ray.kill(actor, no_restart=not restart)


async def _answer(asking: Awaitable[Any], patience: Patience) -> Any:
    call, began = asyncio.ensure_future(asking), time.monotonic()
    try:
        # Counted in ticks, so that a pause of this process is not taken for one of the actor's.
        for _ in range(round(patience.seconds / TICK_S)):
            await asyncio.wait([call], timeout=TICK_S)
            if call.done():
                patience.learn(time.monotonic() - began)
                return call.result()
    finally:
        call.cancel()
    raise Frozen(f"it has not answered for {patience.seconds:.0f} seconds")


def _gist(fault: Exception) -> str:
    return str(fault).strip().partition("\n")[0]
