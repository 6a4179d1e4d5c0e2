"""Orders whose epochs hold a set number of samples from each dataset, or from each class."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from raydali._order.hashing import fingerprint, key, uniform
from raydali._order.order import Order

MOST_PER_EPOCH = 3_000_000_000  # so that the product of two places fits in 64 bits

_COLUMNS = 96  # every number of lanes divides it


def apportion(weights: Sequence[float], total: int) -> list[int]:
    """Whole numbers that add up to `total`. The largest remainders are rounded up."""
    scale = total / sum(map(Fraction, weights))
    shares = [Fraction(weight) * scale for weight in weights]
    counts = [math.floor(share) for share in shares]
    for part in sorted(range(len(counts)), key=lambda n: -(shares[n] % 1))[: total - sum(counts)]:
        counts[part] += 1
    return counts


@dataclass(frozen=True)
class MixedOrder(Order):
    """Each dataset has a count of the epoch's slots, and fills them from an order of its own.

    That order goes on from epoch to epoch, so a dataset with few slots still gets through all its
    samples. Slots, and indices too, run through one dataset after another.
    """

    parts: tuple[Order, ...] = ()
    counts: tuple[int, ...] = ()  # of each part in an epoch; `size` is their sum
    starts: tuple[int, ...] = ()  # each part's first index

    @property
    def identity(self) -> list[object]:
        return [*super().identity, list(self.counts), [part.identity for part in self.parts]]

    def substitute(self, index: int, share: float) -> int:
        number = int(np.searchsorted(self.starts, index, "right")) - 1
        start = self.starts[number]
        return start + self.parts[number].substitute(index - start, share)

    def indices(
        self, seed: int, epoch: int, positions: NDArray[np.int64], epoch_size: int
    ) -> NDArray[np.int64]:
        indices = np.empty_like(positions)
        for number, chosen, asked in self._shared_out(seed, epoch, positions, epoch_size):
            indices[chosen] = self.starts[number] + self.parts[number].indices(*asked)
        return indices

    def lanes_of(
        self, seed: int, epoch: int, positions: NDArray[np.int64], epoch_size: int
    ) -> NDArray[np.int64] | None:
        if not self.lanes:
            return None
        lanes = positions % self.lanes
        for number, chosen, asked in self._shared_out(seed, epoch, positions, epoch_size):
            if (own := self.parts[number].lanes_of(*asked)) is not None:
                lanes[chosen] = own
        return lanes

    def upcoming(
        self, seed: int, epoch: int, positions: NDArray[np.int64], epoch_size: int
    ) -> NDArray[np.int64]:
        shares = self._shared_out(seed, epoch, positions, epoch_size)
        found = (self.starts[n] + self.parts[n].upcoming(*asked) for n, _, asked in shares)
        return np.concatenate([positions[:0], *found])

    def _shared_out(
        self, seed: int, epoch: int, positions: NDArray[np.int64], epoch_size: int
    ) -> Iterator[tuple[int, NDArray[np.int64], tuple[int, int, NDArray[np.int64], int]]]:
        """For each part: its number, which of `positions` are its own, and what to ask of it."""
        if self.shuffle_after_epoch or self.num_shards > 1:  # ranks have seeds of their own
            agreed = key("slices", self.shuffle_after_epoch_seed)
        else:
            agreed = self._key(seed, 0)
        firsts = np.cumsum([0, *self.counts])
        for lap, among, places in self._laps(epoch, positions, epoch_size):
            if _has_lanes(self):
                slots = self._in_columns(self.slice(lap).start + places, key(agreed, lap))
            else:
                slots = self._one_pass(seed, lap, places)
            owners = np.searchsorted(firsts, slots, "right") - 1
            for number in set(owners.tolist()):
                own = owners == number
                asked = agreed, lap, slots[own] - firsts[number], self.counts[number]
                yield number, np.flatnonzero(among)[own], asked

    def _in_columns(self, places: NDArray[np.int64], stream: int) -> NDArray[np.int64]:
        """A shuffle of the slots that keeps each in its column, and a part's in their sequence.

        So a rank stays in the same lanes of each part. Down a column the parts take evenly spread
        turns, from a random start.
        """
        rows, columns = np.divmod(places, _COLUMNS)
        phases = uniform(stream, columns, len(self.counts))
        slots, pending = np.empty_like(places), np.ones(len(places), bool)
        first = np.zeros_like(rows)
        left = (self.size - columns - 1) // _COLUMNS + 1  # rows, less those of earlier parts
        for end, phase in zip(itertools.accumulate(self.counts), phases.T, strict=True):
            count = (end - columns - 1) // _COLUMNS + 1 - first
            turn, spare = np.divmod(rows * count + (phase * left).astype(int), np.maximum(left, 1))
            own = pending & (spare + count >= left)
            slots[own] = ((first + turn) * _COLUMNS + columns)[own]
            pending, rows, first, left = pending & ~own, rows - turn, first + count, left - count
        return slots


@dataclass(frozen=True)
class BalancedOrder(Order):
    """Each class gives a count of samples to an epoch, and goes on from there in the next.

    Indices run through one class after another. There may be thousands of classes, so they have no
    orders of their own: each is gone round in fixed strides, and the epoch is shuffled as a whole.
    """

    sizes: tuple[int, ...] = ()  # of each class
    counts: tuple[int, ...] = ()  # of each class in an epoch; `size` is their sum

    @property
    def identity(self) -> list[object]:
        return [*super().identity, fingerprint(self.counts)]

    def substitute(self, index: int, share: float) -> int:
        """Another of its class, if there is one."""
        firsts, sizes = self._table[2:4]
        own = np.searchsorted(firsts, index, "right") - 1
        first, size = (
            (int(firsts[own]), self.sizes[own]) if sizes[own] > 1 else (0, sum(self.sizes))
        )
        return first + Order(size).substitute(index - first, share)

    def _one_pass(self, seed: int, lap: int, places: NDArray[np.int64]) -> NDArray[np.int64]:
        slots = super()._one_pass(seed, lap, places)
        classes = np.searchsorted(self._table[0], slots, "right") - 1
        first_slot, count, first_index, size, stride = self._table[:, classes]
        turns = (lap * count + slots - first_slot) % size
        indices: NDArray[np.int64] = first_index + turns * stride % size
        return indices

    @functools.cached_property
    def _table(self) -> NDArray[np.int64]:
        counts, sizes = np.array(self.counts), np.array(self.sizes)
        strides = [_stride(size) for size in self.sizes]
        return np.array([counts.cumsum() - counts, counts, sizes.cumsum() - sizes, sizes, strides])


def _stride(size: int) -> int:
    """It reaches every sample. Near the golden ratio, any few strides are spread over them all."""
    return next(n for n in itertools.count(size * 618 // 1000) if math.gcd(n, size) == 1)


def _has_lanes(order: Order) -> bool:
    return any(map(_has_lanes, order.parts)) if isinstance(order, MixedOrder) else order.in_lanes
