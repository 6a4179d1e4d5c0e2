"""The window of requests that runs ahead of training."""

import collections
from concurrent.futures import Future

from raydali._order.steps import Place, Schedule, Step
from raydali._runtime.executor import OVERLAP, Executor
from raydali._runtime.requests import Request, Result

_MOST_BYTES = 1 << 30


class Window:
    """The steps from a place on, across epochs, with a bounded number of them in flight."""

    def __init__(
        self, executor: Executor, schedule: Schedule, seed: int, place: Place, depth: int
    ) -> None:
        self._executor = executor
        self._schedule = schedule
        self._seed = seed
        self._next = place
        self._depth = depth
        self._affordable = OVERLAP  # until the size of a batch is known
        self._pending: collections.deque[tuple[Step, Future[Result]]] = collections.deque()
        self._fill()

    def take(self) -> tuple[Step, Result]:
        """The next step, once it is ready."""
        step, future = self._pending[0]
        result = self._executor.wait(future)
        self._pending.popleft()
        self._affordable = max(_MOST_BYTES // max(result.nbytes, 1), OVERLAP)
        self._fill()
        return step, result

    def cancel(self) -> None:
        while self._pending:
            self._pending.pop()[1].cancel()

    def _fill(self) -> None:
        wanted = min(max(self._depth, self._executor.capacity), self._affordable)
        while len(self._pending) < wanted:
            step = self._schedule.step(self._next)
            request = Request(self._seed, step.epoch, step.positions)
            self._pending.append((step, self._executor.submit(request)))
            self._next = step.after
