"""The user's handle on a pool of loaders."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ray

from raydali._checks import arguments_of, refuse_unknown, whole_number
from raydali.actors import _local_ray
from raydali.actors._feed import Feed
from raydali.actors._loader import LoaderStatus
from raydali.actors._pool import TICK_S, Pool, logger
from raydali.actors._session import Disconnected, Session
from raydali.errors import LoaderUnavailableError, PipelineError
from raydali.pipeline import Pipeline
from raydali.types import LastBatchPolicy

_MOST_FAILED_STARTS = 3
_WARN_AFTER_S = 15


@dataclass(frozen=True)
class ClusterStatus:
    loaders: tuple[LoaderStatus, ...]
    """Those that are ready."""
    wanted: int
    coordinator_pid: int


class Cluster:
    """A pool of loaders that serves pipelines. It replaces loaders that die or freeze.

    It joins the running Ray. If there is none it starts one, on loopback, and stops it on `close`.

    Args:
        num_loaders: How many to start. This returns when they are ready.
        cpus_per_loader: What each reserves; rounded up, also its number of threads. On the Ray that
            the cluster starts itself they reserve nothing, which leaves every CPU to the trainers.
        gpus_per_loader: What each reserves. Ray shows a loader only its own.
        timeout: Seconds to wait for loaders to start, and for a batch, before
            `LoaderUnavailableError`.
    """

    def __init__(
        self,
        num_loaders: int,
        *,
        cpus_per_loader: float = 1,
        gpus_per_loader: float = 0,
        timeout: float = 120,
        **unknown: Any,
    ) -> None:
        refuse_unknown("Cluster", unknown, arguments_of(Cluster))
        whole_number("num_loaders", num_loaders)
        threads = max(math.ceil(_resource("cpus_per_loader", cpus_per_loader)), 1)
        _resource("gpus_per_loader", gpus_per_loader)
        if not (isinstance(timeout, int | float) and 0 < timeout < 1e9):
            raise PipelineError(f"timeout must be a number of seconds above 0, not {timeout!r}.")

        self._timeout = timeout
        self._closed = False
        self._own_ray = _local_ray.join()
        self._each = {"CPU": 0 if self._own_ray else cpus_per_loader, "GPU": gpus_per_loader}
        self._session = Session()
        self._pool = Pool(self._session, threads, self._each, timeout)
        try:
            self.scale(num_loaders)
        except BaseException:
            self.close()
            raise

    def serve(
        self,
        pipe: Pipeline,
        *,
        global_batch_size: int | None = None,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
    ) -> Feed:
        """Lists the dataset here, once, and has the loaders take up the pipeline.

        The arguments are those of `Pipeline.shard`. One cluster can serve several pipelines.
        """
        self._check_open()
        if not isinstance(pipe, Pipeline):
            raise PipelineError(
                f"A cluster serves a Pipeline, not {pipe!r:.80}.\n"
                "Call the function under pipeline_def, and pass the result."
            )
        plan, outline = pipe._for_ranks(global_batch_size, last_batch_policy)
        outline.schedule(0, 1)  # a mistake is better raised here than in every rank
        plan, finish = plan.split()
        number = self._session.spawn(self._pool.add(plan)).result()
        self._await(lambda: self._pool.informed)
        return Feed(self._pool.coordinator, number, outline, finish, self._timeout)

    def scale(self, num_loaders: int, *, wait: bool = True) -> None:
        """Grows or shrinks the pool, at any time. The batches stay the same.

        With `wait` it returns when that many loaders are ready.
        """
        self._check_open()
        wanted = whole_number("num_loaders", num_loaders, 0)
        if not _local_ray.may_grow() and wanted > self._room():
            raise LoaderUnavailableError(self._shortage(wanted, "cannot be scheduled"))
        self._session.spawn(self._pool.resize(wanted)).result()
        if wait:
            self._await(lambda: self._pool.settled)

    def status(self) -> ClusterStatus:
        """The loaders as of a moment ago. It makes no call to them."""
        loaders = tuple(status for _, status in sorted(self._pool.statuses.copy().items()))
        return ClusterStatus(loaders, self._pool.wanted, self._pool.coordinator_pid)

    def close(self) -> None:
        """Ends the actors, and the Ray that this cluster started, if it did."""
        if not self._closed:
            self._closed = True
            self._session.spawn(self._pool.close()).result()
            if self._own_ray:
                _local_ray.leave()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise Disconnected
        self._session.check()

    def _await(self, ready: Callable[[], bool]) -> None:
        async def look() -> bool:  # the pool is read on its own thread
            if not ready():
                await self._pool.changed.wait(TICK_S)
            return ready()

        began, warned = time.monotonic(), False
        while not self._session.spawn(look()).result():
            self._check_open()
            waited, wanted = time.monotonic() - began, self._pool.wanted
            if self._pool.failed_starts >= _MOST_FAILED_STARTS * max(wanted, 1):
                raise LoaderUnavailableError(
                    "Loaders keep failing to start. Install the same raydali on every node.\n"
                    f"The last failure: {self._pool.last_failure}"
                )
            if waited > self._timeout:
                problem = f"were not all ready in {self._timeout:g} seconds (timeout=)"
                raise LoaderUnavailableError(self._shortage(wanted, problem))
            if waited > _WARN_AFTER_S and not warned:
                logger.warning(self._shortage(wanted, "are still starting"))
                warned = True

    def _room(self) -> float:
        """How many loaders the nodes could hold, if they ran nothing else."""
        needs = {name: need for name, need in self._each.items() if need}
        room = 0.0
        for node in ray.nodes():  # type: ignore[no-untyped-call]
            fits = (node["Resources"].get(name, 0) / need for name, need in needs.items())
            room += min((int(count + 1e-6) for count in fits), default=math.inf)
        return room

    def _shortage(self, wanted: int, problem: str) -> str:
        def amounts(resources: Mapping[str, float]) -> str:
            return " and ".join(f"{resources.get(name, 0):g} {name}" for name in self._each)

        return (
            f"The loaders {problem}: {wanted} are wanted, with {amounts(self._each)} each, and "
            f"{len(self._pool.statuses)} are running. Ray has {amounts(ray.cluster_resources())}, "
            f"of which {amounts(ray.available_resources())} are free.\n"
            "Add nodes, or lower num_loaders, cpus_per_loader or gpus_per_loader."
        )


def _resource(name: str, value: Any) -> float:
    """Ray reserves a fraction of one CPU or GPU, or a whole number of them."""
    if isinstance(value, int | float) and 0 <= value < math.inf and (value < 1 or value % 1 == 0):
        return value
    raise PipelineError(f"{name} must be 0 to 1, or a whole number, not {value!r}.")
