"""The window of requests that runs ahead of training."""

import collections
from concurrent.futures import Future
from typing import NamedTuple

from raydali._external.streams import Starved
from raydali._order.checkpoint import Checkpoint
from raydali._order.steps import Schedule, Step
from raydali._runtime.executor import OVERLAP, Executor
from raydali._runtime.intake import Intake
from raydali._runtime.requests import ENDED, Request, Result

_MOST_BYTES = 1 << 30


class _Pending(NamedTuple):
    step: Step
    after: Checkpoint
    result: Future[Result]


class Window:
    """The steps from a state on, across epochs, with a bounded number of them in flight."""

    def __init__(
        self, executor: Executor, schedule: Schedule, intake: Intake, state: Checkpoint, depth: int
    ) -> None:
        self._executor = executor
        self._schedule = schedule
        self._intake = intake
        self._next: Checkpoint | None = state  # None once a stream has ended or failed
        self._depth = depth
        self._affordable = OVERLAP  # until the size of a batch is known
        self._pending: collections.deque[_Pending] = collections.deque()
        self._fill()

    def take(self) -> tuple[Step, Checkpoint, Result]:
        """The next step once it is ready, and the state after it. Take no more after an end."""
        if not self._pending:
            self._fill(needed=True)
        step, after, future = self._pending[0]
        result = self._executor.wait(future)
        self._pending.popleft()
        self._affordable = max(_MOST_BYTES // max(result.nbytes, 1), OVERLAP)
        if not result.ended:
            self._fill()
        return step, after, result

    def cancel(self) -> None:
        while self._pending:
            self._pending.pop().result.cancel()

    def _fill(self, needed: bool = False) -> None:
        wanted = min(max(self._depth, self._executor.capacity), self._affordable)
        while len(self._pending) < wanted and (state := self._next):
            step = self._schedule.step(state.place)
            future: Future[Result] = Future()
            try:
                pull = self._intake.pull(state, step.after, needed and not self._pending)
            except Starved:
                return
            except Exception as error:  # it is raised at its own step
                future.set_exception(error)
                after, self._next = state, None
            else:
                after, self._next = pull.after, None if pull.fed is None else pull.after
                if pull.fed is None:
                    future.set_result(ENDED)
                else:
                    batching = self._schedule.batching
                    request = Request(state.seed, step.epoch, step.positions, batching, pull.fed)
                    future = self._executor.submit(request)
            self._pending.append(_Pending(step, after, future))
