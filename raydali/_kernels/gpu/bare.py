"""nvJPEG's batched decoding and nothing else, as the yardstick for a pipeline's rate."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from raydali import _native
from raydali._graph.samples import Array
from raydali._kernels.gpu.backend import Gpu
from raydali._kernels.gpu.decoder import Outcome, tasks_for
from raydali._kernels.gpu.markers import kind_of
from raydali._kernels.gpu.nvjpeg import OUTPUT_RGBI
from raydali.errors import PipelineError


def decodes(gpu: Gpu, file: Array) -> bool:
    """Whether the GPU's first decoder takes this file."""
    if kind_of(file) > gpu.decoders[0].takes:
        return False
    with gpu.batch():
        outcomes = gpu.decoders[0].decode(_tasks(gpu, [file]), OUTPUT_RGBI, gpu.device)
    return bool(outcomes[0] == Outcome.DECODED)


def rate(gpu: Gpu, batches: Sequence[Sequence[Array]], threads: int, seconds: float) -> float:
    """Images per second, with every file in memory and every table made beforehand."""

    def work(_: int) -> float:
        with gpu.batch():
            prepared = [_tasks(gpu, files) for files in batches]
            for tasks in prepared:  # nvJPEG's buffers grow
                gpu.decoders[0].run(tasks, OUTPUT_RGBI, gpu.device)
            images, began = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - began) < seconds or not images:
                for tasks in prepared:
                    if not gpu.decoders[0].run(tasks, OUTPUT_RGBI, gpu.device):
                        raise PipelineError("nvJPEG refuses a batch of files that it takes singly.")
                    images += len(tasks)
            return images / elapsed

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(work, range(threads)))


def _tasks(gpu: Gpu, files: Sequence[Array]) -> Array:
    shapes = _native.probe(files, _native.DecodeOptions(adjust_orientation=False))[:, :3]
    shapes[:, 2] = 3
    return tasks_for(files, shapes, gpu.device)
