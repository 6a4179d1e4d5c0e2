"""Orders whose epochs hold a set number of samples from each dataset, or from each class."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from raydali._order.hashing import fingerprint, key
from raydali._order.order import Order
from raydali._order.permutation import permute

MOST_PER_EPOCH = 3_000_000_000  # so that the product of two places fits in 64 bits

_WINDOW = 1024  # positions among which the datasets' turns are shuffled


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
    """The datasets take evenly spread turns, and each goes on through its own order.

    So a dataset with few turns still gets through all its samples, over several epochs, and one
    that is read in blocks keeps its lanes. Indices run through one dataset after another.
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

    def lanes_of(
        self, seed: int, epoch: int, positions: NDArray[np.int64], epoch_size: int
    ) -> NDArray[np.int64] | None:
        if not self.lanes:
            return None
        lanes, seed = positions.copy(), self._own_seed(seed)
        for lap, among, places in self._laps(epoch, positions, epoch_size):
            for number, chosen, turns in self._turns(seed, lap, places):
                own = self.parts[number].lanes_of(seed, lap, turns, self.counts[number])
                if own is not None:
                    lanes[np.flatnonzero(among)[chosen]] = own
        return lanes % self.lanes

    def upcoming(
        self, seed: int, epoch: int, positions: NDArray[np.int64], epoch_size: int
    ) -> NDArray[np.int64]:
        found, seed = [positions[:0]], self._own_seed(seed)
        for lap, _, places in self._laps(epoch, positions, epoch_size):
            for number, _chosen, turns in self._turns(seed, lap, places):
                own = self.parts[number].upcoming(seed, lap, turns, self.counts[number])
                found.append(self.starts[number] + own)
        return np.concatenate(found)

    def _one_pass(self, seed: int, lap: int, places: NDArray[np.int64]) -> NDArray[np.int64]:
        indices, seed = np.empty_like(places), self._own_seed(seed)
        for number, chosen, turns in self._turns(seed, lap, places):
            own = self.parts[number].indices(seed, lap, turns, self.counts[number])
            indices[chosen] = self.starts[number] + own
        return indices

    def _own_seed(self, seed: int) -> int:
        """Scripts give each rank its own seed, so what decides the slices must not depend on it."""
        if self.shuffle_after_epoch or self.num_shards > 1:
            return key("slices", self.shuffle_after_epoch_seed)
        return key("mix", *((seed, self.ordinal) if self.seed is None else (self.seed, 0)))

    def _turns(
        self, seed: int, lap: int, places: NDArray[np.int64]
    ) -> Iterator[tuple[int, NDArray[np.int64], NDArray[np.int64]]]:
        """For each part: its number, which of `places` are its turns, and which turns they are."""
        slots = self.slice(lap).start + places
        if self.random_shuffle or self.shuffle_after_epoch:
            # Turns that came in a fixed rhythm could all fall to the same rank.
            windows, within = np.divmod(slots, _WINDOW)
            for window in set(windows.tolist()):
                start, own = window * _WINDOW, windows == window
                size = min(_WINDOW, self.size - start)
                slots[own] = start + permute(within[own], size, key("turns", seed, lap, window))
        chosen, left = np.arange(len(slots)), self.size
        for number, count in enumerate(self.counts):
            if not len(slots):
                return
            earlier = slots * count // left
            own = (slots + 1) * count // left > earlier
            if own.any():
                yield number, chosen[own], earlier[own]
            chosen, slots, left = chosen[~own], (slots - earlier)[~own], left - count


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
