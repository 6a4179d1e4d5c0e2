"""Reading a rank's streams ahead of training, without losing what training has not consumed."""

import json
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from raydali._external.streams import Queue, Starved, Stream, Unsaveable
from raydali._external.values import Fed
from raydali._order.checkpoint import Checkpoint, not_a_checkpoint
from raydali._order.steps import Place, Schedule

_MOST_STATE_BYTES = 1 << 20

_readers: weakref.WeakValueDictionary[int, "Intake"] = weakref.WeakValueDictionary()  # by stream


@dataclass(frozen=True)
class Pull:
    """What the streams gave for a step, or None at their end, and the state that follows it."""

    fed: Mapping[int, Fed] | None
    after: Checkpoint


class Intake:
    """A stream cannot go back, so each pull is kept until the step after it has been consumed."""

    def __init__(self, streams: Mapping[int, Stream], schedule: Schedule) -> None:
        self._streams = streams
        self._schedule = schedule
        self._pulls: dict[Checkpoint, Pull] = {}
        self._at: Checkpoint | None = None
        _readers.update({id(stream): self for stream in streams.values()})

    def seek(self, state: Checkpoint) -> Checkpoint:
        """Goes on from `state`, and returns it whole. Without `sources`, the streams start over."""
        if not self._streams or state == self._at or state in self._pulls:
            return state
        saved = json.loads(state.sources) if state.sources else [None] * len(self._streams)
        if len(saved) != len(self._streams):
            raise not_a_checkpoint(f"it is for {len(saved)} iterators, not {len(self._streams)}")
        self._pulls.clear()
        for stream, own in zip(self._streams.values(), saved, strict=True):
            stream.open(own)
        self._at = self._stamped(state)
        return self._at

    def pull(self, state: Checkpoint, after: Place, needed: bool) -> Pull:
        """The step from `state` to `after`. Raises `Starved` only if it is not `needed` yet."""
        if not self._streams:
            return Pull({}, state.at(after))
        if state not in self._pulls:
            fed = self._read(state, needed)
            if fed is None and state.cursor == 0:  # the last epoch was over before the stream was
                fed = self._read(state, needed)
            self._at = self._stamped(state.at(after if fed else state.place.next_epoch()))
            self._pulls[state] = Pull(fed, self._at)
        return self._pulls[state]

    def moved(self, after: Checkpoint, place: Place) -> Checkpoint:
        """The state when the epoch has ended, and not by its length. Reading goes on from there."""
        self._pulls.clear()
        self._at = (self._at if self._streams and self._at else after).at(place)
        return self._at

    def consumed(self, state: Checkpoint) -> None:
        """Training has taken the step from `state`."""
        self._pulls = {
            start: pull for start, pull in self._pulls.items() if start.place >= state.place
        }

    def _read(self, state: Checkpoint, needed: bool) -> dict[int, Fed] | None:
        batching, rank = self._schedule.batching, self._schedule.rank
        samples = batching.global_batch_size
        if state.epoch_size:
            samples = min(samples, state.epoch_size - state.cursor)
        try:
            for stream in self._streams.values():
                self._expect(stream, needed)
            return {n: stream.pull(batching, rank, samples) for n, stream in self._streams.items()}
        except StopIteration:
            return None

    def _expect(self, stream: Stream, needed: bool) -> None:
        if _readers.get(id(stream)) is not self:
            raise stream.form.error(
                "has one iterator, and a newer shard in this process has taken it over.",
                "Make a pipeline, with an iterator of its own, for each shard.",
            )
        try:
            stream.expect()
        except Starved:
            if not needed:
                raise
            if not (isinstance(stream, Queue) and stream.repeat()):
                remedy = "Call pipe.feed_input(name, batch) before each run, or give it a source."
                raise stream.form.error("has no data.", remedy) from None

    def _stamped(self, state: Checkpoint) -> Checkpoint:
        """A stream that cannot be saved is no error until somebody takes a checkpoint."""
        try:
            texts = [_text(stream) for stream in self._streams.values()]
        except Unsaveable as obstacle:
            return replace(state, sources="", obstacle=str(obstacle))
        return replace(state, sources=f"[{', '.join(texts)}]", obstacle="")


def _text(stream: Stream) -> str:
    def plain(value: Any) -> Any:
        if not hasattr(value, "tolist"):
            raise TypeError(f"it holds a {type(value).__name__}")
        return value.tolist()

    state, about = stream.state(), f"the state of {stream.form.origin}"
    try:
        text = json.dumps(state, default=plain)
    except (TypeError, ValueError) as error:
        raise Unsaveable(
            f"{about} is not JSON: {error}.\nReturn numbers, strings, lists and dictionaries."
        ) from None
    if len(text) > _MOST_STATE_BYTES:
        raise Unsaveable(
            f"{about} is larger than {_MOST_STATE_BYTES:,} bytes.\n"
            "Save a seed, not a shuffled list."
        )
    return text
