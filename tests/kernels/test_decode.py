import io
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import encode, picture, run, write_files

from raydali import fn, types
from raydali.errors import CorruptSampleError


def pillow(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


def oriented(value, endian="<"):
    exif = Image.Exif()
    exif.endian = endian
    exif[0x010F], exif[0x0112] = "a camera", value
    return exif.tobytes()


def top_left(files):
    return fn.crop(fn.decoders.image(files), crop=(8, 8), crop_pos_x=0, crop_pos_y=0)


@settings(max_examples=400)
@given(
    height=st.integers(1, 90),
    width=st.integers(1, 90),
    noise=st.sampled_from([0, 10, 200]),
    options=st.fixed_dictionaries(
        {
            "mode": st.sampled_from(["RGB", "RGB", "L"]),
            "quality": st.sampled_from([5, 75, 100]),
            "subsampling": st.integers(0, 2),
            "optimize": st.booleans(),
            "progressive": st.sampled_from([False, False, False, True]),
            "restart_marker_blocks": st.sampled_from([0, 0, 1, 3, 11]),
            "exif": st.builds(oriented, st.integers(0, 9), st.sampled_from("<>")),
        }
    ),
    seed=st.integers(0),
)
def test_any_region_of_any_jpeg_equals_pillows(tmp_path, height, width, noise, options, seed):
    data = encode(picture(height, width, noise=noise), **options)
    expected, draw = pillow(data), np.random.default_rng(seed)
    windows = [(0, 0, *expected.shape[:2])]
    for _ in range(4):
        size = draw.integers(1, np.add(expected.shape[:2], 1))
        windows.append((*draw.integers(0, expected.shape[:2] - size + 1), *size))

    def crops(files):
        for y, x, rows, columns in windows:
            pos_y, pos_x = y / max(len(expected) - rows, 1), x / max(expected.shape[1] - columns, 1)
            image = fn.decoders.image(files)
            yield fn.crop(image, crop=(rows, columns), crop_pos_y=pos_y, crop_pos_x=pos_x)

    outputs = run(lambda files: list(crops(files)), write_files(tmp_path, [data]))
    for (y, x, rows, columns), (actual,) in zip(windows, outputs, strict=True):
        assert np.array_equal(actual, expected[y : y + rows, x : x + columns])


def test_regions_of_real_photographs_equal_pillows(real_data):
    paths = sorted([*real_data.glob("imagenet-sample/*/*"), *real_data.glob("formats/*.jpg")])

    def graph(files):
        share = fn.random.uniform(range=(0, 1))
        image = fn.decoders.image(files)
        return fn.crop(image, crop=(41, 53), crop_pos_x=share, crop_pos_y=share), share

    for path, actual, share in zip(paths, *run(graph, paths), strict=True):
        expected = pillow(path.read_bytes())
        y, x = (float(share) * np.subtract(expected.shape[:2], (41, 53)) + 0.5).astype(int)
        assert np.array_equal(actual, expected[y : y + 41, x : x + 53]), path


def test_other_formats_and_oddities_share_a_batch_with_jpegs(tmp_path):
    pixels = picture(30, 40)
    plain = encode(pixels)
    contents = [plain, encode(pixels, mode="CMYK"), encode(pixels, "PNG", "P")]
    contents += [
        encode(pixels, format) for format in ("PNG", "BMP", "TIFF", "WEBP", "PPM", "JPEG2000")
    ]
    contents += [encode(pixels, "PNG", exif=oriented(6)), plain + b"trailing \xff\x00 bytes"]
    (images,) = run(fn.decoders.image, write_files(tmp_path, [*contents, plain[:-2]]))
    for image, data in zip(images, [*contents, plain], strict=True):
        assert np.array_equal(image, pillow(data))


def test_16_bit_grey_is_scaled_and_not_clipped(tmp_path):
    data = encode(np.array([[0, 257, 32896, 65535]], np.uint16), "PNG")
    ((image,),) = run(fn.decoders.image, write_files(tmp_path, [data]))
    assert image[0, :, 0].tolist() == [0, 1, 128, 255]


def test_any_data_keeps_each_files_channels(tmp_path):
    contents = [encode(picture(9, 9), *how) for how in [("JPEG", "L"), ("JPEG",), ("PNG", "RGBA")]]

    def graph(files):
        return fn.resize(fn.decoders.image(files, output_type=types.ANY_DATA), size=4)

    (images,) = run(graph, write_files(tmp_path, contents))
    assert [image.shape for image in images] == [(4, 4, 1), (4, 4, 3), (4, 4, 4)]


GOOD = encode(picture(200, 200))
SIZE_AT = GOOD.index(b"\xff\xc0") + 5
SCAN_AT = GOOD.index(b"\xff\xda") + 14
PROGRESSIVE = encode(picture(200, 200), progressive=True)


@pytest.mark.parametrize(
    ("data", "cause"),
    {
        "empty": (b"", "the file is empty"),
        "html": (b"<html>404</html>", "no image of a known format; it starts with b'<html>"),
        "cut in the header": (GOOD[:100], "cut short at 100 bytes"),
        "cut in the scan": (GOOD[: len(GOOD) // 2], r"ends after [345]\d% of its rows"),
        "cut between scans": (PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xc4")], "cut short"),
        "stray marker": (GOOD[:-900] + b"\xff\xd3" + GOOD[-900:], "premature end"),
        "bad code": (GOOD[:SCAN_AT] + b"\xff\x00" * 4 + GOOD[SCAN_AT:], "bad Huffman code"),
        "no scan data": (GOOD[:SCAN_AT] + b"\xff\xd9", "premature end"),
        "huge": (GOOD[:SIZE_AT] + b"\xfd\xe8" * 2 + GOOD[SIZE_AT + 4 :], "claims 65000 x 65000"),
        "cut png": (encode(picture(50, 50), "PNG")[:900], "damaged"),
    }.values(),
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("graph", [fn.decoders.image, top_left])
def test_a_bad_file_is_named_with_its_cause_whatever_the_crop(tmp_path, data, cause, graph):
    paths = write_files(tmp_path, [GOOD, data, GOOD])
    with pytest.raises(CorruptSampleError, match=cause) as caught:
        run(graph, paths)
    assert str(caught.value).startswith(f"{paths[1]} (index 1, epoch 0): ")


@pytest.mark.parametrize(
    "options",
    [{}, {"optimize": True, "subsampling": 0}, {"restart_marker_blocks": 2}, {"progressive": True}],
)
def test_a_damaged_jpeg_raises_or_decodes_as_libjpeg_does(tmp_path, options):
    original, draw, outcomes = encode(picture(40, 56), **options), random.Random(0), set()
    for _ in range(300):
        data = bytearray(original)
        for _ in range(draw.choice([1, 1, 4])):
            data[draw.randrange(2, len(data))] = draw.choice([0, 255, draw.randrange(256)])
        try:
            ((image,),) = run(fn.decoders.image, write_files(tmp_path, [data]), num_threads=1)
        except CorruptSampleError:
            outcomes.add("raised")
            continue
        try:
            expected = pillow(data)
        except OSError:  # Pillow is stricter about some headers
            continue
        outcomes.add("decoded")
        # libjpeg's versions smooth incomplete progressions differently.
        assert options.get("progressive") or np.array_equal(image, expected)
    assert outcomes == {"raised", "decoded"}


@given(st.binary(max_size=40), st.integers(0, 60))
def test_damaged_exif_data_never_spoils_the_image(tmp_path, junk, kept):
    pixels = picture(8, 16)
    exif = oriented(6)[: 6 + kept] + junk
    ((image,),) = run(fn.decoders.image, write_files(tmp_path, [encode(pixels, exif=exif)]))
    assert np.array_equal(np.sort(image, None), np.sort(pillow(encode(pixels)), None))
