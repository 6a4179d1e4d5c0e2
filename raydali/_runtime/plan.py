"""A built pipeline: a pure function from a request to arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from raydali._graph import passes
from raydali._graph.node import DataNode, rewrite
from raydali._graph.samples import BadBytes, Samples
from raydali._kernels.cpu import Context, Cpu
from raydali._order.checkpoint import Checkpoint
from raydali._order.hashing import fingerprint
from raydali._order.order import Order
from raydali._runtime.program import NodeError, Program
from raydali._sources import Reading, Source
from raydali.errors import CorruptSampleError, DatasetError, PipelineError


@dataclass(frozen=True)
class Request:
    """Any positions of one epoch. With the plan, this decides every byte of the result."""

    seed: int
    epoch: int
    positions: NDArray[np.int64]


@dataclass(frozen=True)
class Result:
    outputs: Sequence[Samples]
    index: NDArray[np.int64]

    @property
    def nbytes(self) -> int:
        return sum(output.nbytes for output in self.outputs)


@dataclass(frozen=True)
class Reader:
    serial: int
    name: str
    source: Source
    order: Order


@dataclass(frozen=True)
class Plan:
    program: Program
    readers: tuple[Reader, ...]
    lead: Reader | None  # the one that defines the epoch
    epoch_size: int  # in positions; 0 is endless

    @classmethod
    def build(cls, outputs: Sequence[DataNode]) -> "Plan":
        """Lists the datasets, and runs the passes."""
        readers: list[Reader] = []

        def opened(node: DataNode) -> DataNode:
            if node.op != "reader":
                return node
            readers.append(_open(node, ordinal=len(readers)))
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
        sent = passes.split(self.program.outputs)
        serials = tuple(node.serial for node in sent)
        program = Program.compile(sent, {reader.serial for reader in self.readers})
        finish = Finish(Program.compile(self.program.outputs, serials), serials)
        return replace(self, program=program), finish

    def run(self, request: Request, reading: Reading, cpu: Cpu) -> Result:
        seed, epoch, positions = request.seed, request.epoch, request.positions
        indices = {
            reader.serial: reader.order.indices(seed, epoch, positions, self.epoch_size)
            for reader in self.readers
        }
        data = {r.serial: r.source.read(indices[r.serial], reading) for r in self.readers}
        shard_id = self.readers[0].order.shard_id if self.readers else 0
        try:
            outputs = self.program.run(data, Context(cpu, seed, shard_id, epoch, positions))
        except NodeError as failure:
            sample, root = failure.error.sample, failure.node
            while root.inputs:
                root = root.inputs[0]
            reader = next((r for r in self.readers if r.serial == root.serial), None)
            if reader is None:
                raise _misfit(failure, f"position {positions[sample]}") from None
            index = int(indices[reader.serial][sample])
            path = reader.source.describe(index)
            if isinstance(failure.error, BadBytes):
                raise CorruptSampleError(path, index, epoch, failure.error.cause) from None
            raise _misfit(failure, path) from None
        return Result(outputs, indices[self.lead.serial] if self.lead else positions)


@dataclass(frozen=True)
class Finish:
    """The end of a plan, which the rank runs on what the loaders sent."""

    program: Program
    received: tuple[int, ...]

    def run(self, request: Request, sent: Result, cpu: Cpu) -> Result:
        context = Context(cpu, request.seed, 0, request.epoch, request.positions)
        try:
            outputs = self.program.run(dict(zip(self.received, sent.outputs, strict=True)), context)
        except NodeError as failure:
            raise _misfit(failure, f"index {sent.index[failure.error.sample]}") from None
        return Result(outputs, sent.index.copy())


def _open(node: DataNode, ordinal: int) -> Reader:
    list_dataset: Callable[[], Source] = node.args["list_dataset"]
    source = list_dataset()
    order = replace(node.args["order"], size=len(source), ordinal=ordinal)
    if order.shortest == 0:
        raise DatasetError(
            f"{node.origin} has {order.size:,} samples, too few for num_shards={order.num_shards}."
            "\nUse fewer shards, or pipe.shard(rank, world_size), which pads."
        )
    return Reader(node.serial, node.name or f"reader_{ordinal}", source, order)


def _misfit(failure: NodeError, sample: str) -> PipelineError:
    return PipelineError(f"{failure.node.origin} failed on {sample}: {failure.error.cause}.")
