"""The operators, with DALI's names and arguments.

Each call checks its arguments and returns a node of the graph; nothing is computed yet. Every
operator takes `name` and `device`, and DALI's tuning hints, which change no result. An argument
that is documented as *per sample* also takes another operator's result.
"""

from raydali.fn import decoders, random, readers
from raydali.fn._convert import cast
from raydali.fn._crop import crop, crop_mirror_normalize, flip
from raydali.fn._resize import random_resized_crop, resize

__all__ = [
    "cast",
    "crop",
    "crop_mirror_normalize",
    "decoders",
    "flip",
    "random",
    "random_resized_crop",
    "readers",
    "resize",
]
