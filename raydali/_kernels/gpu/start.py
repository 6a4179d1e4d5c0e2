"""Starting the backend, and proving on known pictures that this GPU and its libraries work."""

import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from raydali._graph.samples import Array
from raydali._kernels.cpu import Cpu
from raydali._kernels.gpu import nvjpeg
from raydali._kernels.gpu.backend import Gpu
from raydali._kernels.gpu.decoder import CUDA, ENGINE, decoder_of
from raydali._kernels.gpu.device import Device
from raydali._kernels.gpu.nvjpeg import Nvjpeg, NvjpegError
from raydali._kernels.gpu.stack import GpuUnavailable
from raydali._kernels.view import Tone, View
from raydali.types import INTERP_LINEAR

_HEIGHT, _WIDTH = 120, 168
_DECODER_LEVELS = 8  # far above what rounding explains, and far below any misplaced pixel


def start(threads: int, device_id: int | None, names: Sequence[str], library: Nvjpeg | None) -> Gpu:
    device, cpu = Device(device_id), Cpu(threads)
    gpu = Gpu(device, names[device.id], cpu, ())
    fault = _kernel_fault(gpu, cpu)
    if library and not fault:
        last = decoder_of(device, library, CUDA)
        try:
            gpu.decoders = decoder_of(device, library, ENGINE), last
            gpu.engine_fault = _decoder_fault(gpu, cpu)
        except NvjpegError as error:
            absent = error.status == nvjpeg.STATUS_ARCH_MISMATCH
            gpu.engine_fault = "nvJPEG finds none on this GPU" if absent else str(error)
        if gpu.engine_fault:
            gpu.decoders = (last,)
            fault = _decoder_fault(gpu, cpu)
    if fault:
        raise GpuUnavailable(f"{gpu} fails its check: {fault}. Run `raydali doctor`.")
    gpu.decoded.clear()
    return gpu


def _picture() -> Array:
    """Smooth, so that decoders agree on it, and different in each direction and channel."""
    y, x = np.mgrid[:_HEIGHT, :_WIDTH]
    return np.stack([2 * y, 40 + x, 250 - (x + y) // 2], axis=-1).astype(np.uint8)


def _kernel_fault(gpu: Gpu, cpu: Cpu) -> str:
    whole = View.whole([_picture()], np.array([[_HEIGHT, _WIDTH, 3]]))
    mean, scale = np.array([[[123.7, 116.3, 103.5]], [[0.017, 0.018, 0.019]]], np.float32)
    normalised = replace(whole, tone=Tone(mean, scale, np.dtype(np.float32)), layout="CHW")
    if _difference(gpu, cpu, normalised.flipped(np.array([[False, True]]))) != 0:
        return "it normalises a picture wrongly"
    begin, end, size = np.array([[[5, 9]], [[110, 150]], [[32, 48]]])
    if (
        not _difference(gpu, cpu, whole.resized(begin, end, size, np.array(INTERP_LINEAR), True))
        <= 1
    ):
        return "it resizes a picture wrongly"
    return ""


def _decoder_fault(gpu: Gpu, cpu: Cpu) -> str:
    files = []
    for progressive in (False, True):  # the second is for the CUDA decoder
        file = io.BytesIO()
        Image.fromarray(_picture()).save(file, "JPEG", quality=90, progressive=progressive)
        files.append(np.frombuffer(file.getvalue(), np.uint8))
    gpu.decoded.clear()
    difference = _difference(gpu, cpu, View.whole(files, np.array([[_HEIGHT, _WIDTH, 3]] * 2)))
    if not gpu.decoded[gpu.decoders[0].name]:
        return "it refuses a sound JPEG"
    return "" if difference <= _DECODER_LEVELS else f"it decodes a JPEG {difference:g} levels off"


def _difference(gpu: Gpu, cpu: Cpu, view: View) -> float:
    made, expected = (np.asarray(b.render(view).on_host().data, float) for b in (gpu, cpu))
    return float(np.abs(made - expected).max())
