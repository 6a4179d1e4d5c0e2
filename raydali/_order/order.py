"""A reader's order: the index of the sample at each position of each epoch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raydali._order.hashing import key
from raydali._order.permutation import permute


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
    lanes: int = 0  # positions take turns among this many lanes; addressable sources have none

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
        laps, places = np.divmod(
            epoch * epoch_size + self._pad(positions, epoch_size), self.longest
        )
        indices = np.empty_like(positions)
        for lap in set(laps.tolist()):
            indices[laps == lap] = self._one_pass(seed, lap, places[laps == lap])
        return indices

    def substitute(self, index: int, share: float) -> int:
        """The sample that stands in for a bad one, given a random number in [0, 1)."""
        return (index + 1 + int(share * (self.size - 1))) % self.size

    def lanes_of(
        self, seed: int, epoch: int, positions: NDArray[np.int64], epoch_size: int
    ) -> NDArray[np.int64] | None:
        """The lane of each position, or None if it does not matter which loader reads it."""
        return positions % self.lanes if self.lanes else None

    def _one_pass(self, seed: int, lap: int, places: NDArray[np.int64]) -> NDArray[np.int64]:
        part = self.slice(lap)
        places = self._pad(places, len(part))
        if self.random_shuffle:
            stream = (seed, self.ordinal) if self.seed is None else (self.seed, 0)
            places = permute(places, len(part), key("shuffle", *stream, lap))
        places = places + part.start
        # Scripts give each rank its own seed, so what decides the slices must not depend on it.
        if self.shuffle_after_epoch:
            return permute(places, self.size, key("slices", self.shuffle_after_epoch_seed, lap))
        if self.random_shuffle and self.num_shards > 1:
            return permute(places, self.size, key("slices"))
        return places

    def _pad(self, places: NDArray[np.int64], length: int) -> NDArray[np.int64]:
        """Places past the end repeat the last sample, or start over from the first."""
        return np.minimum(places, length - 1) if self.pad_last_batch else places % length
