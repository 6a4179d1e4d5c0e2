"""A built pipeline: a pure function from a request to arrays."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raydali._graph import passes
from raydali._graph.node import DataNode, rewrite
from raydali._graph.samples import BadBytes, Samples
from raydali._kernels.registry import Context
from raydali._order.checkpoint import Checkpoint
from raydali._order.hashing import fingerprint
from raydali._order.order import Order
from raydali._runtime.equipment import Equipment
from raydali._runtime.program import WHOLE_BATCH, NodeError, Program
from raydali._runtime.readers import Reader
from raydali._runtime.requests import Request, Result
from raydali.errors import CorruptSampleError, PipelineError


@dataclass(frozen=True)
class Plan:
    program: Program
    readers: tuple[Reader, ...]
    lead: Reader | None  # the one that defines the epoch
    epoch_size: int  # in positions; 0 is endless
    sends: bool = False  # whether the results go to another process

    @classmethod
    def build(cls, outputs: Sequence[DataNode]) -> "Plan":
        """Lists the datasets, and runs the passes."""
        readers: list[Reader] = []

        def opened(node: DataNode) -> DataNode:
            if node.op != "reader":
                return node
            readers.append(Reader.open(node, ordinal=len(readers)))
            return replace(node, args={})  # a graph stays small, however many files were named

        outputs = passes.key_draws(passes.place(rewrite(outputs, opened)))
        names = [reader.name for reader in readers]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise PipelineError(f"Two readers are named {min(repeated)!r}. Rename one of them.")
        program = Program.compile(outputs, {reader.serial for reader in readers})
        lead = readers[0] if readers else None
        return cls(program, tuple(readers), lead, lead.order.longest if lead else 0)

    @property
    def epoch_order(self) -> Order | None:
        """The order whose size decides the steps of an epoch."""
        if self.lead and self.lead.order.longest == self.epoch_size:
            return self.lead.order
        return Order(self.epoch_size) if self.epoch_size else None

    def reader(self, name: str) -> Reader:
        for reader in self.readers:
            if reader.name == name:
                return reader
        raise PipelineError(
            f"The pipeline has no reader named {name!r}; it has {[r.name for r in self.readers]}.\n"
            f"Name one, as in fn.readers.file(..., name={name!r})."
        )

    def start(self, seed: int) -> Checkpoint:
        """The checkpoint of a run that has not begun."""
        first = self.readers[0].order if self.readers else Order()
        return Checkpoint(
            seed=seed,
            epoch=0,
            cursor=0,
            samples=first.size,
            epoch_size=self.epoch_size,
            shard_id=first.shard_id,
            num_shards=first.num_shards,
            files=fingerprint([reader.source.fingerprint for reader in self.readers]),
            shuffle=fingerprint([reader.order.identity for reader in self.readers]),
            transforms=passes.transform_fingerprint(self.program.outputs),
        )

    def split(self) -> tuple["Plan", "Finish"]:
        """The part that a loader runs, and the part that is left for the rank."""
        sent = passes.split(self.program.outputs, WHOLE_BATCH)
        serials = tuple(node.serial for node in sent)
        program = Program.compile(sent, {reader.serial for reader in self.readers})
        finish = Finish(Program.compile(self.program.outputs, serials), serials)
        return replace(self, program=program, sends=True), finish

    def run(self, request: Request, equipment: Equipment) -> Result:
        seed, epoch, positions = request.seed, request.epoch, request.positions
        indices, data = {}, {}
        for reader in self.readers:
            began = time.perf_counter()
            own = reader.indices(seed, epoch, positions, self.epoch_size, equipment.reading)
            try:
                indices[reader.serial], data[reader.serial] = (
                    own,
                    reader.read(own, equipment.reading),
                )
            except BadBytes as bad:
                index = int(own[bad.sample])
                path = reader.source.describe(index)
                raise CorruptSampleError(path, index, epoch, bad.cause) from None
            equipment.seconds[reader.origin] += time.perf_counter() - began
        shard_id = self.readers[0].order.shard_id if self.readers else 0
        context = Context(equipment.cpu, equipment.cpu, seed, shard_id, epoch, positions)
        try:
            outputs = _outputs(self.program, data, context, equipment, self.sends)
        except NodeError as failure:
            sample, root = failure.sample, failure.node
            while root.inputs:
                root = root.inputs[0]
            blamed = next((r for r in self.readers if r.serial == root.serial), None)
            if blamed is None:
                raise _misfit(failure, f"position {positions[sample]}") from None
            index = int(indices[blamed.serial][sample])
            path = blamed.source.describe(index)
            if isinstance(failure.error, BadBytes):
                raise CorruptSampleError(path, index, epoch, failure.error.cause) from None
            raise _misfit(failure, path) from None
        return Result(outputs, indices[self.lead.serial] if self.lead else positions)


@dataclass(frozen=True)
class Finish:
    """The end of a plan, which the rank runs on what the loaders sent."""

    program: Program
    received: tuple[int, ...]

    @property
    def wants_gpu(self) -> bool:
        return any(node.device == "gpu" for node in (*self.program.nodes, *self.program.outputs))

    def run(self, request: Request, sent: Result, equipment: Equipment) -> Result:
        cpu = equipment.cpu
        context = Context(cpu, cpu, request.seed, 0, request.epoch, request.positions)
        given = dict(zip(self.received, sent.outputs, strict=True))
        try:
            outputs = _outputs(self.program, given, context, equipment, on_host=False)
        except NodeError as failure:
            raise _misfit(failure, f"index {sent.index[failure.sample]}") from None
        return replace(sent, outputs=outputs, index=sent.index.copy())


def _outputs(
    program: Program,
    given: Mapping[int, Any],
    context: Context,
    equipment: Equipment,
    on_host: bool,
) -> list[Samples]:
    """Outputs that their consumer may keep and change: dense if they can be, and never shared."""
    results: list[Samples] = []
    with equipment.gpu.batch() if equipment.gpu else nullcontext():
        for node, samples in zip(
            program.outputs, program.run(given, context, equipment), strict=True
        ):
            backend = equipment.backend("cpu" if on_host else node.device)
            shared = (
                isinstance(samples.data, Sequence)
                or samples.on_gpu != (backend is equipment.gpu)
                or not (samples.on_gpu or samples.data.flags.writeable)
                or not samples.data.flags.c_contiguous
                or any(_may_overlap(samples.data, earlier.data) for earlier in results)
            )
            results.append(backend.copy(samples) if shared else samples)
    return results


def _may_overlap(first: Any, second: Any) -> bool:
    both_here = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return np.may_share_memory(first, second) if both_here else first is second


def _misfit(failure: NodeError, sample: str) -> PipelineError:
    return PipelineError(f"{failure.node.origin} failed on {sample}: {failure.error.cause}.")
