"""The tables that tell the kernels what to do, laid out as the structs of kernels.cu."""

import numpy as np

from raydali._graph.samples import Array
from raydali._kernels.view import AXIS

# Where the values of an image lie. Both are by row, column and channel; strides are in bytes.
IMAGE = np.dtype([("address", "i8"), ("shape", "i8", 3), ("strides", "i8", 3)])

_PAIR = [("source", IMAGE), ("target", IMAGE)]
JOBS = {
    "render": np.dtype(
        [*_PAIR, ("axes", AXIS, 2), ("picks", "i8", 2), ("tone", "i8"), ("padding", "f8")]
    ),
    "warp": np.dtype(
        [*_PAIR, ("matrix", "f4", (2, 3)), ("linear", "i4"), ("filled", "i4"), ("fill", "f8")]
    ),
    "mix": np.dtype([*_PAIR, ("matrix", "i8")]),
    "look_up": np.dtype([*_PAIR, ("tables", "i8")]),
}


def packed(
    addresses: Array | list[int], shapes: Array, itemsize: int, layout: str = "HWC"
) -> Array:
    """An `IMAGE` for each contiguous array, whose axes are those of `layout`."""
    images, stride = np.ones(len(shapes), IMAGE), np.full(len(shapes), itemsize)
    images["address"] = addresses
    for axis, extent in zip(map("HWC".index, layout[::-1]), shapes.T[::-1], strict=True):
        images["shape"][:, axis], images["strides"][:, axis] = extent, stride
        stride = stride * extent
    return images


def turned(images: Array, swap: Array, flips: Array) -> Array:
    """The same memory, with rows and columns swapped and then each of the three axes flipped."""
    images = images.copy()
    for field in ("shape", "strides"):
        images[field][swap] = images[field][swap][:, [1, 0, 2]]
    images["address"] += (flips * (images["shape"] - 1) * images["strides"]).sum(axis=1)
    images["strides"] *= np.where(flips, -1, 1)
    return images
