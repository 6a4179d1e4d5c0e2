"""The handle that ranks get their batches through."""

import concurrent.futures
import os
import sys
from dataclasses import dataclass
from typing import Any

from raydali._runtime.outline import Outline
from raydali._runtime.plan import Finish
from raydali.actors._client import RemoteExecutor
from raydali.actors._session import Session
from raydali.errors import LoaderUnavailableError, PipelineError
from raydali.shard import Shard


@dataclass(frozen=True, repr=False, eq=False)
class Feed:
    """A pipeline that a cluster serves. It is small: pass it in `train_loop_config`."""

    _coordinator: Any
    _number: int
    _outline: Outline
    _finish: Finish
    _timeout: float

    def shard(self, rank: int | None = None, world_size: int | None = None) -> Shard:
        """The batches of one rank: the very same as `Pipeline.shard` gives.

        Both arguments default to the Ray Train worker's own, else to `RANK` and `WORLD_SIZE` in the
        environment, else to a single rank.
        """
        if rank is None and world_size is None:
            rank, world_size = _own_seat()
        if rank is None or world_size is None:
            raise PipelineError("rank and world_size go together. Give both, or neither.")
        outline, schedule = self._outline, self._outline.schedule(rank, world_size)
        executor = RemoteExecutor(
            self._coordinator,
            self._number,
            self._finish,
            outline,
            schedule,
            self._timeout,
        )
        return Shard(outline, schedule, executor)

    def checkpoint(self) -> dict[str, int] | None:
        """The newest state that every rank has reached, or None until all have reported one.

        Ranks report about once a second. To resume training, restore the `state_dict()` that was
        saved with the model instead, since that is where the model stands.
        """
        session = Session()
        asking = session.spawn(session.insist(self._coordinator.checkpoint, self._number))
        try:
            state = asking.result(self._timeout)
        except concurrent.futures.TimeoutError:
            asking.cancel()
            raise LoaderUnavailableError(
                f"The coordinator has not answered in {self._timeout:g} seconds.\n"
                "Use a shard's state_dict(), which needs no cluster."
            ) from None
        return state.to_dict() if state else None


def _own_seat() -> tuple[int, int]:
    if train := sys.modules.get("ray.train"):  # a worker of Ray Train has imported it
        try:
            context = train.get_context()
            return context.get_world_rank(), context.get_world_size()
        except RuntimeError:  # this is no worker
            pass
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
