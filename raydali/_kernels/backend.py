"""The few things that a device must be able to do. Image operators are made of these."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from raydali._graph.samples import Array, Samples
from raydali._kernels.view import View


class Backend(Protocol):
    """It takes images from any device, and leaves its results on its own.

    The small tables that steer it are NumPy arrays, with a row for each sample. cpu/pixels.py
    has the exact arithmetic.
    """

    def batch(self) -> AbstractContextManager[None]:
        """Surrounds the making of a batch on one thread. At its end, the results are complete."""

    def fetch(self, samples: Samples) -> Samples:
        """The same samples on this device."""

    def copy(self, samples: Samples) -> Samples:
        """A copy on this device, which is one array if the samples have one shape."""

    def render(self, view: View) -> Samples:
        """The images that `view` describes."""

    def warp(
        self,
        images: Samples,
        matrices: Array,
        sizes: Array,
        linear: Array,
        fill: float | None,
        dtype: np.dtype[Any],
    ) -> Samples:
        """Warps HWC images to `sizes` (height, width).

        Each 2 x 3 matrix takes a result pixel's centre (x + 0.5, y + 0.5, 1) to its place in the
        source, which is sampled bilinearly if `linear`, else at the nearest pixel. Outside the
        source lies `fill`, saturated to the source's type, or with None the nearest edge.
        """

    def mix(self, images: Samples, matrices: Array, dtype: np.dtype[Any]) -> Samples:
        """Multiplies each pixel of HWC images, with a 1 appended, by a matrix, and saturates.

        A matrix has a row for each channel of the result.
        """

    def look_up(self, images: Samples, tables: Array) -> Samples:
        """Replaces each value v in channel c of 8-bit HWC images with `tables[sample, c, v]`.

        The result has the type of the tables.
        """
