"""Two ways to wait, for the coroutines that talk to actors."""

import asyncio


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
