"""Ways to start and to wait, for the coroutines that talk to actors."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Coroutine
from typing import Any

from raydali.actors._session import Disconnected

TICK_S = 0.25

logger = logging.getLogger("raydali")


class Frozen(Exception):
    """An actor is alive, but does not answer."""


class Tasks:
    """Coroutines that nobody awaits, and that end together."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def end(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _finished(self, task: "asyncio.Task[None]") -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Disconnected):
            logger.error("The cluster's supervision has failed.", exc_info=error)


class Signal:
    """Wakes all who are waiting for something to change."""

    def __init__(self) -> None:
        self._waiting: set[asyncio.Future[None]] = set()

    def send(self) -> None:
        while self._waiting:
            self._waiting.pop().set_result(None)

    async def wait(self, timeout: float) -> None:
        # Not asyncio.wait_for, which can swallow a cancellation before Python 3.12.
        woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.add(woken)
        try:
            await asyncio.wait([woken], timeout=timeout)
        finally:
            self._waiting.discard(woken)


class Patience:
    """How long to wait for an answer: several times as long as the recent slow ones took."""

    def __init__(self, least: float, at_first: float) -> None:
        self._least = least
        self._at_first = at_first
        self._usual: float | None = None

    @property
    def seconds(self) -> float:
        return self._at_first if self._usual is None else max(self._least, 5 * self._usual)

    def learn(self, latency: float) -> None:
        self._usual = max(latency, 0.9 * (self._usual or 0) + 0.1 * latency)


async def answer(asking: Awaitable[Any], patience: Patience) -> Any:
    """An actor's answer, or `Frozen`."""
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
