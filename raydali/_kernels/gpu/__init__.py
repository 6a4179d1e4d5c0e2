"""The GPU backend. Importing this module imports nothing of CUDA."""

from raydali._kernels.backend import Backend
from raydali.errors import PipelineError


class GpuUnavailable(PipelineError):
    """There is no GPU that works. The message names what is missing, and how to get it."""


def open_gpu(threads: int, device_id: int | None, *, decodes: bool) -> Backend:
    """The backend on one GPU, or with None on the one that this thread is using.

    A rank that only finishes what loaders send never `decodes`, and so needs no nvJPEG.
    """
    raise GpuUnavailable("raydali has no GPU kernels.")
