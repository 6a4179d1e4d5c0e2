"""Damaged copies of good files. The same settings always give the same ones.

For a longer run, set RAYDALI_FUZZ_ROUNDS (1 by default) and RAYDALI_FUZZ_SEED (0).
"""

import os
import random

ROUNDS = int(os.environ.get("RAYDALI_FUZZ_ROUNDS", 1))
SEED = int(os.environ.get("RAYDALI_FUZZ_SEED", 0))

# Values at which lengths and offsets go wrong, and what parsers of numbers in text stumble on.
_EDGES = [
    bytes([first, *[rest] * n])
    for first in (0, 0x7F, 0x80, 0xFF)
    for rest in (0, 0xFF)
    for n in (0, 1, 3, 7)
]
_EDGES += [b"-", b"-1", b"9" * 12, b"7" * 11, b"\n", b"\xff\xd0", b"\xff\xd9", b"\xff\xda"]


def mutations(seeds, count):
    """`count` files for each round."""
    draw = random.Random(SEED)
    for _ in range(count * ROUNDS):
        data = bytearray(draw.choice(seeds))
        for _ in range(draw.choice([1, 1, 1, 2, 3, 8])):
            _mutate(data, draw, seeds)
        yield bytes(data)


def _mutate(data, draw, seeds):
    # Headers are short, and are where most can go wrong.
    at = draw.randrange(min(len(data), draw.choice([64, 256, 1024, len(data)])) or 1)
    span = draw.choice([1, 2, 4, 16, 200])
    match draw.randrange(10):
        case 0 | 1:
            data[at : at + 1] = [byte ^ 1 << draw.randrange(8) for byte in data[at : at + 1]]
        case 2 | 3:
            data[at : at + 1] = [(byte + draw.randint(-9, 9)) % 256 for byte in data[at : at + 1]]
        case 4 | 5:
            edge = draw.choice(_EDGES)
            data[at : at + len(edge)] = edge
        case 6:
            data[at : at + span] = draw.randbytes(span)
        case 7:
            del data[at : draw.choice([at + span, len(data)])]
        case 8:
            data[at:at] = data[at : at + span] * draw.choice([1, 20])
        case 9:
            data[at:] = draw.choice(seeds)[at:]
