"""The order of a source that is read a block at a time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Blocks:
    """Runs of consecutive indices that are read together. A block may be empty."""

    bounds: NDArray[np.int64]  # each block's first index, and then the number of samples
    nbytes: NDArray[np.int64]  # about what each takes in memory
