"""Decoding. JPEGs stay encoded until they are rendered, and Pillow reads all else at once."""

import io

import numpy as np

from raydali import _native
from raydali._graph.samples import Array, BadBytes, SampleError, Samples
from raydali._kernels.registry import Context, kernel
from raydali._kernels.saturate import saturate
from raydali._kernels.view import View

# Only what DALI reads: Pillow also knows formats that run other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "JPEG2000")

# ITU-R BT.601, in its studio range: a row of RGB factors and an offset for each of Y, Cb and Cr.
_YCBCR = (
    (65.481 / 255, 128.553 / 255, 24.966 / 255, 16),
    (-37.797 / 255, -74.203 / 255, 112 / 255, 128),
    (112 / 255, -93.786 / 255, -18.214 / 255, 128),
)


@kernel("decode", anywhere=True)
def decode(
    context: Context, files: Samples, *, colors: str, adjust_orientation: bool, fast_idct: bool
) -> Samples | View:
    files = files.on_host()
    if files[0].ndim != 1 or files[0].dtype != np.uint8:
        raise SampleError(0, "its input is not an encoded file. Pass a reader's first output")
    sources = list(files)
    options = _native.DecodeOptions(adjust_orientation, colors == "BGR", fast_idct)
    try:
        shapes = np.array(_native.probe(sources, options))[:, :3]
    except _native.BadImage as bad:
        raise BadBytes(*bad.args) from None
    for sample in np.flatnonzero(shapes[:, 0] * shapes[:, 1] > context.max_pixels).tolist():
        height, width, _ = shapes[sample]
        limit = f"{context.max_pixels:,} (max_pixels=)"
        raise BadBytes(sample, f"it claims {width} x {height} pixels; the limit is {limit}")
    if colors != "ANY_DATA":
        shapes[:, 2] = 1 if colors == "GRAY" else 3

    others = np.flatnonzero(shapes[:, 0] == 0).tolist()
    images = context.cpu.each(
        lambda i: _with_pillow(i, files[i], colors, adjust_orientation), others
    )
    for sample, image in zip(others, images, strict=True):
        sources[sample], shapes[sample] = image, image.shape

    view = View.whole(sources, shapes, options=options)
    if colors != "YCbCr":
        return view
    rgb = context.on_host(view)
    return Samples(context.cpu.each(lambda i: _to_ycbcr(rgb[i]), range(len(rgb))), "HWC")


def _with_pillow(sample: int, file: Array, colors: str, adjust_orientation: bool) -> Array:
    from PIL import Image, ImageOps, UnidentifiedImageError  # most pipelines never need it

    if not file.size:
        raise BadBytes(sample, "the file is empty")
    try:
        image: Image.Image = Image.open(io.BytesIO(file.data), formats=_FORMATS)
        image.load()
        if adjust_orientation:
            ImageOps.exif_transpose(image, in_place=True)
    except UnidentifiedImageError:
        cause = f"it is no image of a known format; it starts with {file[:16].tobytes()!r}"
        raise BadBytes(sample, cause) from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plugins raise many kinds for damaged files
        raise BadBytes(sample, f"the image is damaged ({error})") from None

    if image.mode[0] in "IF":  # grey in 16 bits, or in floats up to 1, which `convert` would clip
        levels = np.asarray(image) * (255 if image.mode == "F" else 1 / 257)
        image = Image.fromarray(saturate(levels, np.dtype(np.uint8)))
    if colors == "ANY_DATA":
        mode = "L" if image.mode in ("1", "L") else "RGBA" if image.has_transparency_data else "RGB"
    else:
        mode = "L" if colors == "GRAY" else "RGB"
    if image.mode == "P":  # straight to RGB, Pillow warns of a palette's transparency
        image = image.convert("RGBA")
    pixels = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    return pixels[..., ::-1] if colors == "BGR" else pixels


def _to_ycbcr(rgb: Array) -> Array:
    red, green, blue = rgb.transpose(2, 0, 1)
    planes = [r * red + g * green + b * blue + offset for r, g, b, offset in _YCBCR]
    return saturate(np.stack(planes, axis=-1), rgb.dtype)
