"""The order of a source that is read a block at a time.

The blocks are laid end to end, in a sequence that is shuffled once and for all, and that line is
cut into lanes of equal length. Positions take turns among the lanes. In each epoch a lane goes
through its blocks in a new sequence, and through each block in a new shuffle. So one block is open
for each lane, however large the dataset, and whoever reads a lane reads its blocks once.
"""

import functools
import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from raydali._order.hashing import fingerprint, key, words
from raydali._order.permutation import permute

WINDOW_BYTES = 1 << 29  # of the blocks that are open at once, in all lanes together
LARGE_BLOCKS = 8  # as many as this are open, however large they are

# Most numbers of ranks divide these, and then each rank's positions lie in lanes of its own.
_LANE_COUNTS = (96, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2)
_MOST_CUT = 1 / 8  # of the bytes may lie in blocks that two lanes share, and so be read twice
_DEAL = key("blocks")


@dataclass(frozen=True, eq=False)
class Blocks:
    """Runs of consecutive indices that are read together. A block may be empty."""

    bounds: NDArray[np.int64]  # each block's first index, and then the number of samples
    nbytes: NDArray[np.int64]  # about what each takes in memory

    @functools.cached_property
    def typical_bytes(self) -> int:
        """The mean size of the block that a byte lies in, so that many small ones hide no giant."""
        sizes: list[int] = self.nbytes.tolist()
        return sum(size * size for size in sizes) // max(sum(sizes), 1)

    @property
    def window_bytes(self) -> int:
        return max(WINDOW_BYTES, LARGE_BLOCKS * self.typical_bytes)

    @functools.cached_property
    def fit(self) -> bool:
        """Whether all can be open at once. Then they need no lanes to be shuffled."""
        return int(self.nbytes.sum()) <= self.window_bytes


@dataclass(frozen=True)
class Deal:
    """What an order keeps of the blocks. It goes to every rank, at about a byte for each block."""

    packed: bytes = field(repr=False)  # the samples in each block, deflated
    lanes: int
    fit: bool

    @classmethod
    def of(cls, blocks: Blocks, num_shards: int) -> "Deal":
        sizes = np.diff(blocks.bounds)
        nbytes, sizes = blocks.nbytes[sizes > 0], sizes[sizes > 0]
        packed = zlib.compress(sizes.astype("<i8").tobytes())
        if blocks.fit:
            return cls(packed, min(len(sizes), _LANE_COUNTS[0]), fit=True)
        sequence = permute(np.arange(len(sizes)), len(sizes), _DEAL)
        ends = np.cumsum(sizes[sequence])

        def suits(lanes: int) -> bool:
            cuts = _lane_starts(range(int(ends[-1])), lanes * num_shards)[1:-1]
            shared = sequence[np.searchsorted(ends, cuts[~np.isin(cuts, ends)])]
            few = lanes * blocks.typical_bytes <= blocks.window_bytes
            return few and int(nbytes[shared].sum()) <= _MOST_CUT * int(nbytes.sum())

        return cls(packed, next(filter(suits, _LANE_COUNTS), 1), fit=False)

    @property
    def bounds(self) -> NDArray[np.int64]:
        return _unpack(self.packed)

    @property
    def identity(self) -> int:
        """Not a hash of `packed`, whose bytes depend on the version of zlib."""
        return fingerprint(self.bounds.tolist(), self.lanes)

    def block_of(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.searchsorted(self.bounds, indices, "right") - 1

    def following(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where blocks take turns among the lanes: an index in the next block of each's lane."""
        blocks = np.unique(self.block_of(indices)) + self.lanes
        return self.bounds[np.where(blocks < len(self.bounds) - 1, blocks, blocks % self.lanes)]

    @property
    def lead(self) -> int:
        """How many places to read ahead: three quarters of a block in each lane."""
        return self.lanes * -(-3 * int(self.bounds[-1]) // (4 * (len(self.bounds) - 1)))


class Pass(NamedTuple):
    """One epoch of a slice of the dataset: its runs, lane after lane, as they are read."""

    lane_starts: NDArray[np.int64]
    starts: NDArray[np.int64]  # of each run in that line, and then the line's length
    firsts: NDArray[np.int64]  # each run's first index. A run is a block, or a lane's part of one
    keys: NDArray[np.uint64]

    def indices(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        runs, offsets = self._find(places)
        sizes = self.starts[runs + 1] - self.starts[runs]
        return self.firsts[runs] + permute(offsets, sizes, self.keys[runs])

    def neighbours(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """An index in the same block as each place's, which is quicker to tell."""
        return self.firsts[self._find(places)[0]]

    def _find(self, places: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        turns, lanes = np.divmod(places, len(self.lane_starts) - 1)
        spots = self.lane_starts[lanes] + turns
        runs = np.searchsorted(self.starts, spots, "right") - 1
        return runs, spots - self.starts[runs]


@functools.lru_cache(maxsize=16)
def shuffled(deal: Deal, part: range, epoch_key: int, deal_key: int | None = None) -> Pass:
    """The pass over `part` of the line of blocks. `deal_key` lays that line in another way."""
    sizes = np.diff(deal.bounds)
    sequence = permute(np.arange(len(sizes)), len(sizes), _DEAL if deal_key is None else deal_key)
    line = np.concatenate([[0], np.cumsum(sizes[sequence])])
    lane_starts = _lane_starts(part, deal.lanes)
    edges = np.union1d(lane_starts, line[(line > part.start) & (line < part.stop)])
    slots = np.searchsorted(line, edges[:-1], "right") - 1
    firsts = deal.bounds[sequence[slots]] + edges[:-1] - line[slots]
    keys = words(np.array([epoch_key], np.uint64), np.arange(len(firsts)))
    runs = np.lexsort((keys, np.searchsorted(lane_starts, edges[:-1], "right")))
    starts = np.concatenate([[0], np.cumsum(np.diff(edges)[runs])])
    return Pass(lane_starts - part.start, starts, firsts[runs], keys[runs])


def _lane_starts(part: range, lanes: int) -> NDArray[np.int64]:
    """Lane n takes the places n, n + lanes and so on, so the first lanes may have one more."""
    numbers = np.arange(lanes + 1, dtype=np.int64)
    length, longer = divmod(len(part), lanes)
    return part.start + numbers * length + np.minimum(numbers, longer)


@functools.lru_cache(maxsize=64)
def _unpack(packed: bytes) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(np.frombuffer(zlib.decompress(packed), "<i8"))])
