"""Rates over the last few seconds, from totals that only grow."""

import collections
import time

_SPAN_S = 3.0


class Meter:
    def __init__(self) -> None:
        self._history: collections.deque[tuple[float, tuple[float, ...]]] = collections.deque()

    def rates(self, *totals: float) -> list[float]:
        """How much each total has grown in a second."""
        now = time.monotonic()
        self._history.append((now, totals))
        while len(self._history) > 2 and now - self._history[1][0] >= _SPAN_S:
            self._history.popleft()
        then, earlier = self._history[0]
        seconds = max(now - then, 1e-9)
        return [max(new - old, 0) / seconds for new, old in zip(totals, earlier, strict=True)]


class Stopwatch:
    """The time in which something was going on. One thread may read it while another runs it."""

    def __init__(self) -> None:
        self._state: tuple[float, float | None] = 0.0, None  # one value, so never half changed

    @property
    def seconds(self) -> float:
        total, since = self._state
        return total if since is None else total + time.monotonic() - since

    def run(self, running: bool) -> None:
        self._state = self.seconds, time.monotonic() if running else None
