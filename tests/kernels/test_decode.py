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


def flat_blocks(samplings, mcus, progressive):
    """A JPEG with any sampling factors, which Pillow cannot write. Each block has one colour."""
    draw, blocks = random.Random(0), [mcus**2 * across * down for across, down in samplings]

    def segment(marker, *body):
        return bytes([0xFF, marker, 0, len(body) + 2, *body])

    def scan(components, first, last, bits):
        selectors = [byte for component in components for byte in (component, 0)]
        data = np.packbits([int(bit) for bit in bits]).tobytes()
        return segment(0xDA, len(components), *selectors, first, last, 0) + data

    width, height = (8 * mcus * max(factors) for factors in zip(*samplings, strict=True))
    factors = [byte for n, (h, v) in enumerate(samplings) for byte in (n + 1, 16 * h + v, 0)]
    file = b"\xff\xd8" + segment(0xDB, 0, *[16] * 64)
    file += segment(0xC2 if progressive else 0xC0, 8, 0, height, 0, width, 3, *factors)
    # Each table has one code, 0: for a difference of three bits, and for the end of a block.
    file += segment(0xC4, 0x00, 1, *[0] * 15, 3) + segment(0xC4, 0x10, 1, *[0] * 15, 0)
    differences = [f"0{draw.randrange(8):03b}" for _ in range(sum(blocks))]
    if progressive:
        file += scan([1, 2, 3], 0, 0, "".join(differences))
        file += b"".join(scan([n + 1], 1, 63, "0" * count) for n, count in enumerate(blocks))
    else:
        file += scan([1, 2, 3], 0, 63, "0".join(differences) + "0")
    return file + b"\xff\xd9"


@pytest.mark.parametrize("chroma", [(1, 1), (1, 2), (2, 1)], ids=str)
@pytest.mark.parametrize("luma", [(1, 2), (1, 4), (4, 1), (2, 2), (2, 1)], ids=str)
def test_regions_of_rare_samplings_equal_a_whole_decode(tmp_path, luma, chroma):
    def graph(files):
        region = fn.decoders.image_random_crop(files, random_area=(0.01, 0.5), seed=1)
        expected = fn.decoders.image_random_crop(files, random_area=(0.01, 0.5), seed=1)
        return region, expected, expected.inputs[0]  # being an output, it is decoded whole

    baseline, progressive = (flat_blocks([luma, chroma, chroma], 5, p) for p in (False, True))
    paths = write_files(tmp_path, [baseline, baseline[:-2], progressive])
    regions, expected, whole = run(graph, paths, batch_size=180)
    assert all(np.array_equal(image, pillow(baseline)) for image in whole[:3])
    assert all(map(np.array_equal, regions, expected))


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


@pytest.mark.parametrize(
    ("values", "dtype", "format"),
    [([0, 257, 32896, 65535], np.uint16, "PNG"), ([0, 0.004, 0.502, 1], np.float32, "TIFF")],
)
def test_deep_grey_is_scaled_and_not_clipped(tmp_path, values, dtype, format):
    data = encode(np.array([values], dtype), format)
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
        "cut png": (encode(picture(50, 50), "PNG")[:900], "PNG is cut short at 900 bytes"),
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
