"""The loader actor. It holds plans and caches, and never state."""

import os
import threading
import time
from dataclasses import dataclass

import ray

from raydali._runtime.equipment import Equipment
from raydali._runtime.plan import Plan
from raydali._runtime.requests import Request, Result
from raydali.errors import RayDaliError


@dataclass(frozen=True)
class LoaderStatus:
    """One loader, as of its last heartbeat."""

    pid: int
    node: str
    """Ray's ID of its node."""
    gpus: tuple[str, ...]
    samples: int
    """How many it has made."""
    rate: float = 0.0
    """Samples per second, over the last few seconds."""


class Loader:
    def __init__(self, threads: int) -> None:
        self._equipment = Equipment(threads)
        self._plans: dict[int, Plan] = {}
        self._samples = 0
        self._busy_since: dict[int, float] = {}  # by thread
        self._lock = threading.Lock()

    def run(self, feed: int, request: Request) -> Result | RayDaliError:
        """Our own errors are returned, so that they reach the user without Ray's wrapping."""
        self._busy_since[threading.get_ident()] = time.monotonic()
        try:
            result = self._plans[feed].run(request, self._equipment)
        except RayDaliError as error:
            return error
        finally:
            del self._busy_since[threading.get_ident()]
        with self._lock:
            self._samples += len(request.positions)
        return result

    # These have their own thread, so that a busy loader does not look frozen.

    @ray.method(concurrency_group="control")
    def load(self, feed: int, plan: Plan) -> None:
        self._plans[feed] = plan

    @ray.method(concurrency_group="control")
    def status(self) -> tuple[LoaderStatus, float]:
        """Also the seconds that it has spent on its oldest request."""
        context, now = ray.get_runtime_context(), time.monotonic()
        gpus = tuple(context.get_accelerator_ids().get("GPU", ()))
        status = LoaderStatus(os.getpid(), context.get_node_id(), gpus, self._samples)
        return status, now - min(self._busy_since.copy().values(), default=now)
