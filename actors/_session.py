"""Calling Ray from the one background thread that all clusters and shards of a process share."""

import asyncio
import contextlib
import functools
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import ray
from ray._private.worker import _connect_or_shutdown_lock
from ray.exceptions import ActorDiedError, RayActorError

from raydali.errors import LoaderUnavailableError

T = TypeVar("T")

_RETRY_S = 0.1


class Disconnected(LoaderUnavailableError):
    def __init__(self) -> None:
        super().__init__(
            "The cluster is closed, or this process is not connected to its Ray.\n"
            "Read a feed inside the `with Cluster(...)` block, in the driver or in a Ray worker."
        )


class Session:
    """This process's present connection to Ray."""

    def __init__(self) -> None:
        if not ray.is_initialized():
            raise Disconnected
        self._identity = _identity()
        self.loop = _loop()

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        """Guards a call to Ray. One after `ray.shutdown()` would start a new Ray, or crash."""
        with _connect_or_shutdown_lock:
            if not ray.is_initialized() or _identity() != self._identity:
                raise Disconnected
            yield

    def call(self, method: Any, *args: Any) -> "asyncio.Future[Any]":
        """Calls an actor. The result is fetched at once, so a node lost later cannot take it."""
        with self.connected():
            pending = method.remote(*args).future()
        return unheeded(asyncio.wrap_future(pending, loop=self.loop))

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

    def spawn(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Runs `work` on the background thread."""
        return asyncio.run_coroutine_threadsafe(work, self.loop)


def unheeded(future: "asyncio.Future[T]") -> "asyncio.Future[T]":
    """`future`, whose failure asyncio will not log if nobody is left to ask for it."""
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future


def _identity() -> tuple[str, str]:
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="raydali-actors", daemon=True).start()
    return loop
