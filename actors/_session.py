"""Calling Ray from the one background thread that all clusters and shards of a process share."""

import asyncio
import contextlib
import functools
import math
import selectors
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

import ray
from ray import cloudpickle
from ray._private.state import state
from ray._private.worker import _connect_or_shutdown_lock
from ray.exceptions import ActorDiedError, RayActorError

from raydali.errors import LoaderUnavailableError

T = TypeVar("T")

_RETRY_S = 0.1
# An object that is freed the moment it arrives is now and then left in the store for good: Ray 2.61
# did so with 1 in 600. So the reference to it is kept a little longer.
_LINGER_S = 0.05


class Disconnected(LoaderUnavailableError):
    def __str__(self) -> str:
        return (
            "The cluster is closed, or this process is not connected to its Ray.\n"
            "Read a feed inside the `with Cluster(...)` block, in the driver or in a Ray worker."
        )


class Session:
    """This process's present connection to Ray."""

    def __init__(self) -> None:
        if not ray.is_initialized():
            raise Disconnected
        self._identity = _identity()
        self.node = self._identity[0]
        self.loop = _loop()

    def check(self) -> None:
        """Comes before each call to Ray: one after `ray.shutdown()` would start a new Ray."""
        if not ray.is_initialized() or _identity() != self._identity:
            raise Disconnected

    def call(self, method: Any, *args: Any) -> "asyncio.Future[Any]":
        """Calls an actor. The result is fetched at once, so a node lost later cannot take it."""
        self.check()
        reference = method.remote(*args)
        answer = asyncio.wrap_future(reference.future(), loop=self.loop)
        answer.add_done_callback(lambda _: self.loop.call_later(_LINGER_S, lambda: reference))
        return unheeded(answer)

    async def insist(self, method: Any, *args: Any) -> Any:
        """Calls an actor that Ray restarts, until it answers or has been killed for good."""
        died = False
        while True:  # Ray's own retries would print a line for each
            try:
                return await self.call(method, *args)
            except ActorDiedError:
                if died:  # once may only mean that a restart cut the call off
                    raise Disconnected from None
                died = True
            except RayActorError:
                died = False
            await asyncio.sleep(_RETRY_S)

    def kill(self, actor: Any, restart: bool = False) -> None:
        with contextlib.suppress(Disconnected):
            self.check()
            ray.kill(actor, no_restart=not restart)

    def draining_nodes(self) -> dict[str, float]:
        """The nodes that are about to go, each with the `time.time()` at which it will."""
        self.check()
        return {node: ms / 1000 or math.inf for node, ms in state.get_draining_nodes().items()}

    def do(self, function: Callable[..., T], *args: Any) -> T:
        """Calls `function` on the background thread."""

        async def work() -> T:
            return function(*args)

        return self.spawn(work()).result()

    def spawn(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Runs `work` on the background thread."""
        return asyncio.run_coroutine_threadsafe(work, self.loop)


def pickled(value: object) -> bytes:
    """As Ray would, with closures and actors. An actor in it lives until it is killed."""
    return bytes(cloudpickle.dumps(value))  # type: ignore[no-untyped-call]


def unheeded(future: "asyncio.Future[T]") -> "asyncio.Future[T]":
    """`future`, whose failure asyncio will not log if nobody is left to ask for it."""
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future


def _identity() -> tuple[str, str]:
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


class _Selector(selectors.DefaultSelector):
    """Lets Ray shut down only while the background thread is idle.

    Merely dropping a reference to an object or an actor during a shutdown ends the process.
    """

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        _connect_or_shutdown_lock.release()
        try:
            return super().select(timeout)
        finally:
            _connect_or_shutdown_lock.acquire()


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    def run() -> None:
        with _connect_or_shutdown_lock:
            loop.run_forever()

    loop = asyncio.SelectorEventLoop(_Selector())
    threading.Thread(target=run, name="raydali-actors", daemon=True).start()
    return loop
