"""Defining a pipeline, and running it in this process."""

import functools
import inspect
import os
import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, overload

from raydali._checks import arguments_of, one_of, refuse_unknown, seed_or_none, whole_number
from raydali._graph.node import DEFINING, DataNode, walk
from raydali._order.checkpoint import Checkpoint
from raydali._runtime.equipment import Equipment, gpu_if_present
from raydali._runtime.executor import LocalExecutor
from raydali._runtime.outline import Outline
from raydali._runtime.plan import Plan
from raydali._storage import write_atomically
from raydali.errors import PipelineError
from raydali.shard import Shard
from raydali.tensors import TensorList
from raydali.types import LastBatchPolicy

__all__ = ["DataNode", "Pipeline", "pipeline_def"]

# Settings of DALI's executor. They are accepted, and change no result.
_HINTS = (
    "concurrency",
    "default_cuda_stream_priority",
    "enable_conditionals",
    "enable_memory_stats",
    "exec_dynamic",
    "experimental_exec_dynamic",
    "max_streams",
    "py_callback_pickler",
    "py_num_workers",
    "py_start_method",
    "stream_policy",
)
_REFUSED = ("output_dtype", "output_layout", "output_ndim")


class Pipeline:
    """A graph of operators, and the settings to run it with.

    Args:
        batch_size: Samples in each rank's batch.
        num_threads: Threads that decode and augment. The default is one for each core.
        seed: Decides the shuffle and every random draw. If none is given, one is drawn.
        prefetch_queue_depth: Batches to prepare ahead of training.
        checkpoint: What `checkpoint()` or `state_dict()` returned, to go on from there.

    DALI's other settings, such as `device_id` and `exec_async`, are hints that change no result.
    Checkpoints work with or without `enable_checkpointing`.
    """

    def __init__(
        self,
        batch_size: int | None = None,
        num_threads: int | None = None,
        device_id: int | None = None,
        seed: int | None = None,
        exec_pipelined: bool = True,
        prefetch_queue_depth: int | Mapping[str, int] = 2,
        exec_async: bool = True,
        bytes_per_sample: int = 0,
        set_affinity: bool = False,
        *,
        enable_checkpointing: bool = False,
        checkpoint: bytes | str | Mapping[str, Any] | None = None,
        **hints: Any,
    ) -> None:
        refuse_unknown("Pipeline", hints, _SETTINGS)
        for name in _REFUSED:
            if hints.get(name) is not None:
                raise PipelineError(f"raydali does not check a pipeline's {name}. Remove it.")
        if isinstance(prefetch_queue_depth, Mapping):  # DALI's cpu_size and gpu_size
            prefetch_queue_depth = max(prefetch_queue_depth.values(), default=2)
        seed = seed_or_none("seed", seed)
        threads = _cores() if num_threads in (None, -1) else num_threads

        self._batch_size = (
            None if batch_size in (None, -1) else whole_number("batch_size", batch_size)
        )
        self._num_threads = whole_number("num_threads", threads)
        self._device_id = device_id
        self._any_seed = seed is None
        self._seed = secrets.randbits(31) if seed is None else seed
        self._prefetch_depth = whole_number("prefetch_queue_depth", prefetch_queue_depth)
        self._saved = None if checkpoint is None else Checkpoint.parse(checkpoint)
        self._outputs: tuple[DataNode, ...] = ()
        self._plan: Plan | None = None
        self._own: Shard | None = None  # the one that `run` or an iterator reads
        self._dealt = False  # whether it has been dealt to ranks

    @property
    def batch_size(self) -> int | None:
        return self._batch_size

    max_batch_size = batch_size

    @property
    def num_threads(self) -> int:
        return self._num_threads

    @property
    def device_id(self) -> int | None:
        return self._device_id

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def is_restored_from_checkpoint(self) -> bool:
        return self._saved is not None

    @staticmethod
    def current() -> "Pipeline | None":
        """The pipeline that is being defined, in a `with` block or under `pipeline_def`."""
        return DEFINING.get()[-1] if DEFINING.get() else None

    def __enter__(self) -> "Pipeline":
        DEFINING.set((*DEFINING.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        DEFINING.set(DEFINING.get()[:-1])

    def set_outputs(self, *outputs: DataNode) -> None:
        """Says which results of operators the pipeline yields."""
        if self._plan:
            raise PipelineError("This pipeline is built, so its outputs are fixed. Make another.")
        for number, output in enumerate(outputs):
            if not isinstance(output, DataNode):
                raise PipelineError(
                    f"Output {number} is {output!r:.80}, not the result of an operator.\n"
                    "Return what fn.* returned. A reader returns two: `files, labels = ...`."
                )
        self._outputs = outputs

    def build(self) -> None:
        """Lists the dataset and prepares the graph. Whatever needs that calls it, too."""
        self._built()

    def run(self) -> tuple[TensorList, ...]:
        """The next batch. It is always full, and one epoch follows another without end."""
        shard = self._own
        if shard is None or shard._schedule.policy is not LastBatchPolicy.FILL:
            shard = self._take_over(None, None, LastBatchPolicy.FILL)
        return tuple(next(iter(shard)))

    def reset(self) -> None:
        """Does nothing, since `run` goes on to the next epoch by itself."""

    def epoch_size(self, name: str | None = None) -> Any:
        """The samples in the named reader's whole dataset, or a dictionary for all readers."""
        if name is None:
            return {reader.name: reader.order.size for reader in self._built().readers}
        return self._built().reader(name).order.size

    def checkpoint(self, filename: str | os.PathLike[str] | None = None) -> bytes:
        """Where `run`, or the iterator over this pipeline, stands. Also saved to `filename`."""
        if self._dealt and not self._own:
            raise PipelineError(
                "This pipeline is read through shards, and does not know where they stand.\n"
                "Use state_dict() on the shard, or on its iterator."
            )
        state = self._own._state if self._own else self._start(self._built())
        if filename is not None:
            write_atomically(filename, state.to_bytes())
        return state.to_bytes()

    def shard(
        self,
        rank: int = 0,
        world_size: int = 1,
        *,
        global_batch_size: int | None = None,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
    ) -> Shard:
        """The batches of one rank of `world_size`, made in this process.

        `global_batch_size` overrides `batch_size`. While it stays the same, any number of ranks
        sees the same global batches.
        """
        if self._any_seed and not self._saved and world_size != 1:
            raise PipelineError(
                "Without a seed, each rank would draw its own, and shuffle differently.\n"
                "Give the pipeline the same seed on all ranks."
            )
        plan, outline = self._for_ranks(global_batch_size, last_batch_policy)
        schedule = outline.schedule(rank, world_size)
        return Shard(outline, schedule, LocalExecutor(plan, self._equipment))

    def _built(self) -> Plan:
        if self._plan:
            return self._plan
        if not self._outputs:
            raise PipelineError(
                "The pipeline has no outputs.\nReturn them from the function under pipeline_def, "
                "or pass them to set_outputs."
            )
        plan = Plan.build(self._outputs)
        if self._saved:  # the epoch's size is checked later, when an iterator has had its say
            fresh = replace(plan.start(self._seed), epoch_size=self._saved.epoch_size)
            self._saved = fresh.resume(self._saved, any_seed=self._any_seed, strict=True)
            self._seed = self._saved.seed
        self._plan = plan
        return plan

    @functools.cached_property
    def _equipment(self) -> Equipment:
        wanted = any(node.device == "gpu" for node in walk(self._outputs))
        gpu = gpu_if_present(self._num_threads, self._device_id, decodes=True) if wanted else None
        return Equipment(self._num_threads, gpu)

    def _start(self, plan: Plan) -> Checkpoint:
        start = plan.start(self._seed)
        return start.resume(self._saved, any_seed=False, strict=True) if self._saved else start

    def _outline(self, plan: Plan, global_batch_size: int | None, policy: object) -> Outline:
        if global_batch_size is not None:
            batch_size = whole_number("global_batch_size", global_batch_size)
        elif (batch_size := self._batch_size or 0) == 0:
            raise PipelineError("The pipeline has no batch size. Pass batch_size= when making it.")
        return Outline(
            order=plan.epoch_order,
            reader_name=plan.lead.name if plan.lead else None,
            start=self._start(plan),
            any_seed=self._any_seed,
            batch_size=batch_size,
            batch_is_global=global_batch_size is not None,
            policy=one_of("last_batch_policy", policy, LastBatchPolicy),
            prefetch_depth=self._prefetch_depth,
        )

    def _for_ranks(self, global_batch_size: int | None, policy: object) -> tuple[Plan, Outline]:
        """What `shard` and `Cluster.serve` deal out."""
        plan = self._built()
        if any(reader.order.num_shards > 1 for reader in plan.readers):
            raise PipelineError(
                "The reader already takes one slice of the dataset, which would be divided again."
                "\nRemove shard_id and num_shards from the reader: shard() deals out the samples."
            )
        self._dealt = True
        return plan, self._outline(plan, global_batch_size, policy)

    def _take_over(self, reader_name: str | None, size: int | None, policy: object) -> Shard:
        """A shard for `run` or an iterator. It goes on where the previous one stands."""
        plan = self._built()
        if reader_name is not None:
            lead = plan.reader(reader_name)
            plan = replace(plan, lead=lead, epoch_size=lead.order.longest)
        if size is not None:
            plan = replace(plan, epoch_size=size)
        outline = self._outline(plan, None, policy)
        shard = Shard(outline, outline.schedule(0, 1), LocalExecutor(plan, self._equipment))
        if self._own:
            shard.load_state_dict(self._own.state_dict(), strict=False)
        self._own = shard
        return shard


_SETTINGS = {*arguments_of(Pipeline), *_HINTS, *_REFUSED}


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@overload
def pipeline_def(define: Callable[..., Any], /, **settings: Any) -> Callable[..., Pipeline]: ...
@overload
def pipeline_def(**settings: Any) -> Callable[[Callable[..., Any]], Callable[..., Pipeline]]: ...
def pipeline_def(define: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Turns a function that returns a graph's outputs into one that returns a `Pipeline`.

    `Pipeline`'s arguments can be given here, or to each call, which takes precedence. The function
    gets those of them that it names, too.
    """
    refuse_unknown("pipeline_def", settings, _SETTINGS)
    if define is None:
        return functools.partial(pipeline_def, **settings)
    parameters = inspect.signature(define).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    @functools.wraps(define)
    def create(*args: Any, **kwargs: Any) -> Pipeline:
        if not takes_any:
            refuse_unknown(getattr(define, "__name__", "It"), kwargs, {*parameters, *_SETTINGS})
        own = {k: v for k, v in kwargs.items() if k in parameters or k not in _SETTINGS}
        with Pipeline(**settings | {k: v for k, v in kwargs.items() if k in _SETTINGS}) as pipe:
            outputs = define(*args, **own)
        pipe.set_outputs(*(outputs if isinstance(outputs, tuple | list) else [outputs]))
        return pipe

    return create
