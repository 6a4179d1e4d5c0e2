"""A reader's order: the index of the sample at each position of each epoch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from raydali._order.hashing import key
from raydali._order.lanes import Deal, Pass, shuffled
from raydali._order.permutation import permute

_LEAST_CHOICE = 4  # samples in a block, for a substitute to come from it


@dataclass(frozen=True)
class Order:
    """The order of `size` samples, under the arguments that all of DALI's readers take.

    With `num_shards` above 1 the order is *pinned*: it covers one slice of the dataset, and its
    positions count from the start of that slice.
    """

    size: int = 0
    ordinal: int = 0  # among the pipeline's readers, which shuffle apart unless given one seed
    random_shuffle: bool = False
    seed: int | None = None
    shuffle_after_epoch: bool = False
    shuffle_after_epoch_seed: int = 0
    shard_id: int = 0
    num_shards: int = 1
    stick_to_shard: bool = False
    pad_last_batch: bool = False
    lanes: int = 0  # each has a home loader; addressable sources have none
    deal: Deal | None = None

    def dealt(self, deal: Deal) -> "Order":
        """This order, for a source that is read in blocks. One lane would leave loaders idle."""
        return replace(self, deal=deal, lanes=deal.lanes if deal.lanes > 1 else 0)

    @property
    def in_lanes(self) -> bool:
        """Whether the shuffle goes lane by lane. Blocks that fit in memory get the full one."""
        shuffles = self.random_shuffle or self.shuffle_after_epoch
        return shuffles and self.deal is not None and not self.deal.fit

    @property
    def longest(self) -> int:
        """The samples in the largest slice."""
        return -(-self.size // self.num_shards)

    @property
    def shortest(self) -> int:
        """The samples in the smallest slice."""
        return self.size // self.num_shards

    @property
    def identity(self) -> list[object]:
        """The settings that select an order, less those that have no effect."""
        return [
            self.random_shuffle,
            self.seed if self.random_shuffle else None,
            self.shuffle_after_epoch_seed if self.shuffle_after_epoch else None,
            self.stick_to_shard and self.num_shards > 1,
            *([self.deal.identity] if self.deal and self.in_lanes else []),
        ]

    def slice(self, epoch: int) -> range:
        """This reader's part of the dataset. It moves on by one shard each epoch, unless stuck."""
        stuck = self.stick_to_shard or self.shuffle_after_epoch
        shard = self.shard_id if stuck else (self.shard_id + epoch) % self.num_shards
        return range(
            shard * self.size // self.num_shards, (shard + 1) * self.size // self.num_shards
        )

    def indices(
        self, seed: int, epoch: int, positions: NDArray[np.int64], epoch_size: int
    ) -> NDArray[np.int64]:
        """The samples at `positions`, in epochs of `epoch_size` positions.

        That is `longest` for the reader that defines the epoch. For any other size the reader's
        passes over its data are laid end to end, and cut into epochs.
        """
        indices = np.empty_like(positions)
        for lap, chosen, places in self._laps(epoch, positions, epoch_size):
            indices[chosen] = self._one_pass(seed, lap, places)
        return indices

    def substitute(self, index: int, share: float) -> int:
        """The sample that stands in for a bad one, given a random number in [0, 1)."""
        first, size = 0, self.size
        if self.deal:  # from the same block, which has been read already
            block = int(self.deal.block_of(np.array([index]))[0])
            start, stop = self.deal.bounds[block : block + 2].tolist()
            first, size = (start, stop - start) if stop - start >= _LEAST_CHOICE else (first, size)
        return first + (index - first + 1 + int(share * (size - 1))) % size

    def lanes_of(
        self, seed: int, epoch: int, positions: NDArray[np.int64], epoch_size: int
    ) -> NDArray[np.int64] | None:
        """The lane of each position, or None if it does not matter which loader reads it."""
        if not self.lanes:
            return None
        if self.deal and not self.in_lanes:
            return self.deal.block_of(self.indices(seed, epoch, positions, epoch_size)) % self.lanes
        lanes = np.empty_like(positions)
        for _, chosen, places in self._laps(epoch, positions, epoch_size):
            lanes[chosen] = places % self.lanes
        return lanes

    def upcoming(
        self, seed: int, epoch: int, positions: NDArray[np.int64], epoch_size: int
    ) -> NDArray[np.int64]:
        """Indices in the blocks that the lanes of `positions` will soon need. It is only a hint."""
        if self.deal is None:
            return positions[:0]
        if not self.in_lanes:
            return self.deal.following(self.indices(seed, epoch, positions, epoch_size))
        found = [positions[:0]]
        for lap, _, places in self._laps(epoch, positions, epoch_size):
            later, length = places + self.deal.lead, len(self.slice(lap))
            found.append(self._lanes(seed, lap).neighbours(later[later < length]))
            if len(over := later[later >= length]):  # the same lanes, in the next epoch
                over = np.minimum(over % self.deal.lanes, len(self.slice(lap + 1)) - 1)
                found.append(self._lanes(seed, lap + 1).neighbours(over))
        return np.concatenate(found)

    def _laps(
        self, epoch: int, positions: NDArray[np.int64], epoch_size: int
    ) -> Iterator[tuple[int, NDArray[np.bool_], NDArray[np.int64]]]:
        """Each pass that `positions` reach, which of them do, and their places in it."""
        laps, places = np.divmod(
            epoch * epoch_size + self._pad(positions, epoch_size), self.longest
        )
        for lap in set(laps.tolist()):
            yield lap, laps == lap, self._pad(places[laps == lap], len(self.slice(lap)))

    def _one_pass(self, seed: int, lap: int, places: NDArray[np.int64]) -> NDArray[np.int64]:
        if self.in_lanes:
            return self._lanes(seed, lap).indices(places)
        part = self.slice(lap)
        if self.random_shuffle:
            places = permute(places, len(part), self._key(seed, lap))
        places = places + part.start
        # Scripts give each rank its own seed, so what decides the slices must not depend on it.
        if self.shuffle_after_epoch:
            return permute(places, self.size, self._key(seed, lap))
        if self.random_shuffle and self.num_shards > 1:
            return permute(places, self.size, key("slices"))
        return places

    def _lanes(self, seed: int, lap: int) -> Pass:
        own = self._key(seed, lap)
        new_slices = self.shuffle_after_epoch and self.num_shards > 1
        return shuffled(self.deal, self.slice(lap), own, key("deal", own) if new_slices else None)

    def _key(self, seed: int, lap: int) -> int:
        if self.shuffle_after_epoch:
            return key("slices", self.shuffle_after_epoch_seed, lap)
        stream = (seed, self.ordinal) if self.seed is None else (self.seed, 0)
        return key("shuffle", *stream, lap)

    def _pad(self, places: NDArray[np.int64], length: int) -> NDArray[np.int64]:
        """Places past the end repeat the last sample, or start over from the first."""
        return np.minimum(places, length - 1) if self.pad_last_batch else places % length
